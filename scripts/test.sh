#!/usr/bin/env bash
# Usage: test.sh [PYTEST ARGUMENTS]
# Sets everything up, then runs the tests.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

install test
cd "$REPO"
# The tests are many and small, so processes serve them better than threads.
OMP_NUM_THREADS=1 "$PYTHON" -P -m pytest -n auto --maxprocesses 4 --dist loadfile "$@"
