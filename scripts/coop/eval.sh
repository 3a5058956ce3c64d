#!/usr/bin/env bash
# Usage: eval.sh DATASET CFG [FLAGS] [KEY VALUE]...
# Tests on DATASET the three prompts of: main.sh imagenet CFG end 16 16 False
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 2 "$@"
run="CoOp/${2}_16shots/nctx16_cscFalse_ctpend"
for seed in 1 2 3; do
    cliptune train --trainer CoOp --dataset-config-file "$1" --config-file "$2" --seed "$seed" \
        --eval-only --model-dir "output/imagenet/$run/seed$seed" \
        --output-dir "output/evaluation/$run/$1/seed$seed" "${@:3}"
done
