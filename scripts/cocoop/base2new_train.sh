#!/usr/bin/env bash
# Usage: base2new_train.sh DATASET SEED [FLAGS] [KEY VALUE]...
# Trains and tests CoCoOp on the base classes.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 2 "$@"
cfg=vit_b16_c4_ep10_batch1_ctxv1
cliptune train --trainer CoCoOp --dataset-config-file "$1" --config-file "$cfg" --seed "$2" \
    --output-dir "output/base2new/train_base/$1/shots_16/CoCoOp/$cfg/seed$2" \
    DATASET.SUBSAMPLE_CLASSES base "${@:3}"
