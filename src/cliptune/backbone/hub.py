"""Models on the Hugging Face Hub. It is asked only about those that are not on this computer."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
from huggingface_hub import errors as hub
from huggingface_hub.utils import tqdm

from cliptune.errors import CliptuneError

T = TypeVar("T")

CONFIG_FILE = "config.json"
PREPROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
# Without one of these, AutoTokenizer builds a tokenizer that knows no words, and says nothing.
VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model")
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
# A repository often has its weights in several formats. The first that it has is fetched.
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


class _SlowBar(tqdm):
    """Shows only for a real download, and not each time that the cache is checked."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2})


def has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).is_file() for name in names)


def cached_folder(name: str, *needed: tuple[str, ...]) -> Path | None:
    """If it has the weights, the preprocessor, and one of each group of files that is `needed`.

    Another program may have fetched only some of a model's files.
    """
    with suppress(ValueError):  # It is no name of the Hub's.
        if isinstance(config := try_to_load_from_cache(name, CONFIG_FILE), str):
            groups = ("model.safetensors", "pytorch_model.bin"), PREPROCESSOR_FILES, *needed
            folder = Path(config).parent
            return folder if all(has_any(folder, group) for group in groups) else None
    return None


def folder_of(name: str) -> Path:
    """Of an image model in transformers' format, whose name may be a folder's."""
    folder = Path(name).expanduser()
    return folder if folder.is_dir() else cached_folder(name) or fetch_files(name)


def fetch_files(name: str) -> Path:
    """The folder of a model in transformers' format, with its weights."""
    folder = fetch(name)
    for pattern in _WEIGHT_FILES:
        if any(fetch(name, [pattern]).glob(pattern)):
            break
    return folder


def fetch(name: str, patterns: list[str] = _SMALL_FILES) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=_SlowBar))
    except Exception as error:  # From the Hub's client, or from the HTTP library under it.
        raise_hub_refusal(name, error)
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot load {name}: there is no such file or folder here, and fetching it from "
            f"huggingface.co failed. {reason}"
        ) from error


def offline_first(load: Callable[[], T]) -> T:
    """For timm and open_clip, which would ask the Hub about weights that they already have."""
    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        with suppress(Exception):  # The second try says what is wrong.
            return load()
    finally:
        constants.HF_HUB_OFFLINE = was_offline
    return load()


def raise_hub_refusal(name: str, error: BaseException) -> None:
    """Names the Hub's reason, if that is the cause. Libraries wrap it in errors of their own."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)

    def is_from(kind: type) -> bool:
        return any(isinstance(cause, kind) for cause in causes)

    if is_from(hub.GatedRepoError):
        reason = "it is gated. Accept its terms on huggingface.co, and log in with `hf auth login`."
    elif is_from(hub.RepositoryNotFoundError):
        reason = (
            "there is no such file or folder here, and no public model of that name on "
            "huggingface.co. Check the spelling; for a private one, log in with `hf auth login`."
        )
    elif is_from(hub.LocalEntryNotFoundError) and not is_from(hub.HfHubHTTPError):
        is_offline = is_from(hub.OfflineModeIsEnabled)
        remedy = "Unset HF_HUB_OFFLINE" if is_offline else "Connect to the internet"
        reason = (
            f"it is not on this computer, and huggingface.co cannot be reached. {remedy} once, "
            "or copy it into ~/.cache/huggingface from another computer."
        )
    else:
        return
    raise CliptuneError(f"Cannot load {name}: {reason}") from error
