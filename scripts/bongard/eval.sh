#!/usr/bin/env bash
# Usage: eval.sh [FLAGS] [KEY VALUE]...
# The four test splits of Bongard-HOI, and their mean.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

cliptune train --trainer BongardTPT --dataset-config-file bongard_hoi "$@"
