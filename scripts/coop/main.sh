#!/usr/bin/env bash
# Usage: main.sh DATASET CFG CTP NCTX SHOTS CSC [FLAGS] [KEY VALUE]...
# Trains CoOp with seeds 1 to 3, as in: main.sh caltech101 rn50_ep50 end 16 1 False
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 6 "$@"
dataset=$1 cfg=$2 ctp=$3 nctx=$4 shots=$5 csc=$6
for seed in 1 2 3; do
    cliptune train --trainer CoOp --dataset-config-file "$dataset" --config-file "$cfg" \
        --seed "$seed" \
        --output-dir "output/$dataset/CoOp/${cfg}_${shots}shots/nctx${nctx}_csc${csc}_ctp$ctp/seed$seed" \
        TRAINER.COOP.N_CTX "$nctx" TRAINER.COOP.CSC "$csc" \
        TRAINER.COOP.CLASS_TOKEN_POSITION "$ctp" DATASET.NUM_SHOTS "$shots" "${@:7}"
done
