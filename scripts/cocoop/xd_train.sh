#!/usr/bin/env bash
# Usage: xd_train.sh SEED [FLAGS] [KEY VALUE]...
# Trains CoCoOp on ImageNet.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 1 "$@"
cfg=vit_b16_c4_ep10_batch1_ctxv1
cliptune train --trainer CoCoOp --dataset-config-file imagenet --config-file "$cfg" --seed "$1" \
    --output-dir "output/imagenet/CoCoOp/${cfg}_16shots/seed$1" "${@:2}"
