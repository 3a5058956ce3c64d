#!/usr/bin/env bash
# Usage: base2new_test.sh DATASET SEED [FLAGS] [KEY VALUE]...
# Tests on the new classes the prompt of base2new_train.sh.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 2 "$@"
cfg=vit_b16_c4_ep10_batch1_ctxv1
run="$1/shots_16/CoCoOp/$cfg/seed$2"
cliptune train --trainer CoCoOp --dataset-config-file "$1" --config-file "$cfg" --seed "$2" \
    --eval-only --model-dir "output/base2new/train_base/$run" \
    --output-dir "output/base2new/test_new/$run" DATASET.SUBSAMPLE_CLASSES new "${@:3}"
