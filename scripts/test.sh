#!/usr/bin/env bash
# Usage: test.sh [PYTEST ARGUMENTS]
# Sets everything up, then runs the tests.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

install test
cd "$REPO"
"$PYTHON" -P -m pytest "$@"
