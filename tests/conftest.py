import logging
from types import SimpleNamespace

import pytest
from hypothesis import settings

from cliptune.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache and data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def fresh_logger():
    """Undoes a command's `show_messages`, so that `caplog` works in the next test."""
    logger = logging.getLogger("cliptune")
    handlers = logger.handlers[:]
    yield
    logger.handlers, logger.propagate = handlers, True


@pytest.fixture
def cli(capsys):
    """Runs a command in this process: `cli("data", "list")` has `.code`, `.out` and `.err`."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, err=captured.err)

    return run
