"""How the tests are run. Their fixtures are in shared_fixtures.py."""

import gc
from collections import Counter

import pytest

SLOW_TEST = 30  # It takes about as long as so many quick ones.


def pytest_configure(config):
    """xdist's workers wait for the process that starts them, which has no need of PyTorch."""
    if config.getoption("dist", "no") == "no" or config.getoption("collectonly"):
        config.pluginmanager.import_plugin("shared_fixtures")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks through all that the libraries have imported.
    gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """xdist hands out whole files. The longest go first, so that the workers end together."""
    if hasattr(config, "workerinput"):
        work = Counter()
        for item in items:
            work[item.path] += SLOW_TEST if item.get_closest_marker("slow") else 1
        items.sort(key=lambda item: -work[item.path])
