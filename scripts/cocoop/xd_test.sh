#!/usr/bin/env bash
# Usage: xd_test.sh DATASET SEED [FLAGS] [KEY VALUE]...
# Tests on DATASET the prompt of xd_train.sh.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 2 "$@"
cfg=vit_b16_c4_ep10_batch1_ctxv1
cliptune train --trainer CoCoOp --dataset-config-file "$1" --config-file "$cfg" --seed "$2" \
    --eval-only --model-dir "output/imagenet/CoCoOp/${cfg}_16shots/seed$2" \
    --output-dir "output/evaluation/CoCoOp/${cfg}_16shots/$1/seed$2" "${@:3}"
