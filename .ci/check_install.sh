#!/usr/bin/env bash
# Installs the last commit outside the checkout, as a wheel and from its git URL, and uses it.
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME="$scratch/cache"
unset PYTHONDONTWRITEBYTECODE  # So the modules that are used get compiled once, and no others.

use_it() {
    rm -rf output
    clean/bin/cliptune demo "$@"
    clean/bin/cliptune train --trainer CoOp --dataset-config-file toy --config-file rn50_ep50 \
        --backbone toy OPTIM.MAX_EPOCH 2
    clean/bin/cliptune predict cache/cliptune/toy-*/test/circle --classes circle cross \
        --backbone toy --method ZeroshotCLIP --top-k 1 | tail -n 1
    clean/bin/cliptune fit cache/cliptune/toy-*/val --backbone toy --output output/mine
    use_the_page
    clean/bin/cliptune reproduce memo --dry-run >/dev/null
    clean/bin/python -c 'import cliptune.datasets; from datasets import load_dataset'
}

use_the_page() {
    : >label.log
    clean/bin/cliptune label cache/cliptune/toy-*/val --classes circle cross --backbone toy \
        --output output/labelled --no-browser >label.log &
    until grep -q "^Label at" label.log; do
        kill -0 $!
        sleep 1
    done
    clean/bin/python -c 'import sys, requests
for name in ("", "page/page.js"): requests.get(sys.argv[1] + name).raise_for_status()' \
        "$(grep -o "http://[^ ]*" label.log)" || { kill $!; exit 1; }
    kill $!
    wait $!
    tail -n 1 label.log
}

use_a_plugin() {
    mkdir -p mine
    cat >mine/my_coop.py <<'PLUGIN'
from cliptune.engine import TRAINER_REGISTRY
from cliptune.trainers.coop import CoOp


@TRAINER_REGISTRY.register()
class MyCoOp(CoOp):
    """A method from a folder of one's own."""
PLUGIN
    clean/bin/cliptune list trainers --plugin mine | grep MyCoOp
    clean/bin/cliptune train --plugin mine --trainer MyCoOp --dataset-config-file toy \
        --backbone toy --output-dir output/plugin OPTIM.MAX_EPOCH 1 | grep accuracy
    clean/bin/cliptune predict cache/cliptune/toy-*/test/circle --plugin mine \
        --classifier output/plugin | tail -n 1
}

git clone --quiet "$REPO" source
"$PYTHON" -P -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
rm -rf source
python3 -m venv clean

echo "From the wheel:"
clean/bin/pip install --quiet --no-compile dist/cliptune-*.whl datasets
use_it
use_a_plugin

echo "From the git URL:"
clean/bin/pip uninstall --quiet --yes cliptune
clean/bin/pip install --quiet "git+file://$REPO"
use_it --samples 20
