import logging
from types import SimpleNamespace

import pytest
from hypothesis import settings

from cliptune.backbone import load_clip
from cliptune.cli.main import main
from cliptune.data.toy_pictures import toy_folder
from runs import run_toy
from support import STANDIN

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache and data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CLIPTUNE_OFFLINE", "1")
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


@pytest.fixture(scope="session")
def toy():
    return load_clip("toy")


@pytest.fixture(scope="session")
def standin():
    if not STANDIN.is_dir():
        pytest.skip(f"no stand-in model in {STANDIN}")
    return load_clip(str(STANDIN))


@pytest.fixture(scope="session")
def sketches(private_cache):
    """The toy dataset's test pictures."""
    return sorted(toy_folder().glob("test/*/*.png"))


@pytest.fixture(scope="session")
def coop_run(private_cache, tmp_path_factory):
    """A finished run on the toy data, with the four tokens that TPT starts from."""
    folder = tmp_path_factory.mktemp("coop")
    run_toy("CoOp", folder, "TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 5)
    return folder


@pytest.fixture(scope="session")
def cocoop_run(private_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cocoop")
    run_toy("CoCoOp", folder)
    return folder
