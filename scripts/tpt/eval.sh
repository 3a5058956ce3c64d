#!/usr/bin/env bash
# Usage: eval.sh DATASET [FLAGS] [KEY VALUE]...
# TPT on a dataset. With --model-dir RUN, TPT + CoOp or TPT + CoCoOp.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need 1 "$@"
cliptune train --trainer TPT --dataset-config-file "$1" "${@:2}"
