#!/usr/bin/env bash
# Usage: demo.sh [--backbone NAME]
# Sets everything up, then runs the demo.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

install
cliptune demo "$@"
