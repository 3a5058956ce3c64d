# Sourced by the other scripts. Sets REPO and PYTHON: the active environment's, else that of .venv.
set -euo pipefail

REPO="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
# Conda's base is active in every shell, without anybody having chosen it.
conda="${CONDA_PREFIX:-}"
[ "${CONDA_DEFAULT_ENV:-}" != base ] || conda=""
ENVIRONMENT="${VIRTUAL_ENV:-${conda:-$REPO/.venv}}"
PYTHON="$ENVIRONMENT/bin/python"

# install [EXTRA]: makes .venv if need be, and installs this checkout unless that has been done.
install() {
    if [ ! -x "$PYTHON" ]; then
        echo "Making $ENVIRONMENT" >&2
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "Python 3.11.4 or later is needed.")'
        # Half an environment would be taken for a whole one next time.
        python3 -m venv "$ENVIRONMENT" || { rm -f "$PYTHON"; exit 1; }
    fi
    local wanted stamp="$ENVIRONMENT/.cliptune-installed${1:+-$1}"
    wanted="$REPO $(cat "$REPO/pyproject.toml" "$REPO/setup.py" | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || [ ! -x "$ENVIRONMENT/bin/cliptune" ]; then
        echo "Installing cliptune into $ENVIRONMENT. PyTorch is a large download." >&2
        if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null &&
            ! "$PYTHON" -m pip show --quiet torch 2>/dev/null; then
            echo "There is no NVIDIA GPU here. To spare the gigabytes of CUDA, stop now and first run:" >&2
            echo "  $PYTHON -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu" >&2
        fi
        "$PYTHON" -m pip install --quiet --editable "$REPO${1:+[$1]}" >&2
        echo "$wanted" >"$stamp"
        [ "${1:-}" != dev ] || cp "$stamp" "${stamp%dev}test"  # The one includes the other.
    fi
}

# -P keeps the current folder off the path, where a datasets/ folder would hide other packages.
cliptune() {
    [ -x "$ENVIRONMENT/bin/cliptune" ] || install
    "$PYTHON" -P -m cliptune "$@"
}

# need COUNT "$@": stops with the script's own usage line unless COUNT plain arguments come first.
need() {
    local count="$1" argument
    shift
    for argument in "${@:1:count}"; do
        [[ "$argument" == -* ]] || count=$((count - 1))
    done
    if [ "$count" -gt 0 ]; then
        sed -n 's/^# //p' "$0" >&2
        exit 2
    fi
}
