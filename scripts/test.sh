#!/usr/bin/env bash
# Usage: test.sh [PYTEST ARGUMENTS]
# Sets everything up, then runs the tests. With -m "not slow", only the quick ones.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

install test
cd "$REPO"
# glibc would hand each freed tensor back to the kernel, and fault its pages in again for the next.
export MALLOC_MMAP_THRESHOLD_=268435456 MALLOC_TRIM_THRESHOLD_=1073741824
# Without bytecode, each of the tests' processes would compile cliptune again.
unset PYTHONDONTWRITEBYTECODE
# The tests are many and small, so processes serve them better than threads.
OMP_NUM_THREADS=1 "$PYTHON" -P -m pytest -n auto --maxprocesses 4 --dist loadfile \
    --no-loadscope-reorder "$@"
