"""Models on the Hugging Face Hub. It is asked only about those that are not on this computer.

A name there may end in @COMMIT, or in @ and a branch or a tag.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import constants, snapshot_download
from huggingface_hub import errors as hub
from huggingface_hub.file_download import repo_folder_name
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
_ANY_WEIGHTS = ("*.safetensors", "*.bin")
_SHORTEST_COMMIT = 7


class _SlowBar(tqdm):
    """Shows only for a real download, and not each time that the cache is checked."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2})


def has_any(folder: Path, patterns: tuple[str, ...]) -> bool:
    return any(file.is_file() for pattern in patterns for file in folder.glob(pattern))


def cached_snapshot(name: str, *needed: tuple[str, ...]) -> Path | None:
    """The one that has weights, and one of each group of files that is `needed`.

    Another program may have moved `main` on, and fetched only some of its files. A name without a
    revision then stays with the latest snapshot that is whole.
    """
    repository, _, revision = name.partition("@")
    with suppress(ValueError, OSError):  # It is no name of the Hub's.
        root = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
        ref = root / "refs" / (revision or "main")
        if (
            len(commit := ref.read_text().strip() if ref.is_file() else revision)
            >= _SHORTEST_COMMIT
        ):
            every = sorted(root.glob("snapshots/*"), key=lambda one: -one.stat().st_mtime_ns)
            asked = [one for one in every if one.name.startswith(commit)]
            for folder in asked if revision else asked + every:
                if all(has_any(folder, group) for group in (_ANY_WEIGHTS, *needed)):
                    return folder
    return None


def cached_folder(name: str, *needed: tuple[str, ...]) -> Path | None:
    """Of a model in transformers' format."""
    weights = "model.safetensors", "pytorch_model.bin"
    return cached_snapshot(name, (CONFIG_FILE,), weights, PREPROCESSOR_FILES, *needed)


def pinned(name: str, folder: Path | None) -> str:
    """NAME@COMMIT, if the folder that it was read from is a snapshot that the name led to."""
    if not folder or folder.parent.name != "snapshots" or Path(name).expanduser().exists():
        return name
    return f"{split_revision(name)[0]}@{folder.name}"


def split_revision(name: str) -> tuple[str, str]:
    """The second is "" or begins with @. One of OpenAI's names ends in a size that looks so."""
    parts = re.fullmatch(r"(.+)(@(?!336px$)[\w.-]+)", name)
    return (parts[1], parts[2]) if parts else (name, "")


def create_timm_model(name: str, **settings: Any) -> tuple[Any, str]:
    """timm/NAME with its trained weights, and that name pinned."""
    import timm

    own_name, revision = split_revision(name.removeprefix("timm/"))
    repository = getattr(timm.get_pretrained_cfg(own_name), "hf_hub_id", None) or ""
    if revision and not repository:
        raise CliptuneError(f"timm has no {own_name} on huggingface.co, so {name} is no revision.")
    snapshot = cached_snapshot(repository + revision)
    if wanted := f"@{snapshot.name}" if snapshot else revision:
        settings["pretrained_cfg_overlay"] = {"hf_hub_id": repository + wanted}
    model = offline_first(lambda: timm.create_model(own_name, pretrained=True, **settings))
    return model, pinned(name, snapshot or cached_snapshot(repository + revision))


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
    repository, _, revision = name.partition("@")
    settings: dict[str, Any] = {"revision": revision or None, "tqdm_class": _SlowBar}
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns, **settings))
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
    elif is_from(hub.RevisionNotFoundError):
        reason = "the model has no such commit, branch or tag. Check what follows the @."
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
