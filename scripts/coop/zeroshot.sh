#!/usr/bin/env bash
# Usage: zeroshot.sh DATASET CFG [FLAGS] [KEY VALUE]...
# Zero-shot CLIP. CFG is rn50, rn101, vit_b32, vit_b16 or vit_l14.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 2 "$@"
cliptune train --trainer ZeroshotCLIP --dataset-config-file "$1" --config-file "CoOp/$2" \
    --output-dir "output/ZeroshotCLIP/$2/$1" "${@:3}"
