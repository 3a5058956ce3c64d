"""What the name of a folder or of a table says: that it is a split, or only holds pictures."""

import re
from collections.abc import Iterable

from cliptune.data.base import Split

# The first releases knew only these, and only as a whole name.
PLAIN_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
SPLIT_WORDS: dict[str, Split] = {
    **PLAIN_SPLITS,
    "trn": "train",
    "trainval": "train",
    "validate": "val",
    "dev": "val",
    "tst": "test",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}
HOLDER = re.compile(
    r"((jpe?g)?image|img|picture|pic|photo|frame|file|data|dataset|set|split|part|batch|shard"
    r"|fold|folder|dir|jpe?g|png)s?|all"
)
ANNOTATIONS = re.compile(
    r"(annotation|label|mask|meta|metadata|csv|list|split|thumb|thumbnail|segmentation)s?"
)
UNLABELLED = re.compile(
    r"un(label+ed|sorted|classified)|(no|to)label|to(sort|predict)|pred(ict(ions?)?)?|inference"
)
_SPLIT_AND_HOLDER = re.compile(f"({'|'.join(SPLIT_WORDS)})({HOLDER.pattern})")


def words_of(name: str) -> list[str]:
    """Less digits: `segTrain_2017` is seg and train, and `testset` is test and set."""
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        joined = _SPLIT_AND_HOLDER.fullmatch(word)
        words += joined.group(1, 2) if joined else [word]
    return words


def split_in(name: str) -> Split | None:
    """The split that a word of the name stands for. `train_val` is for training."""
    splits = {SPLIT_WORDS[word] for word in words_of(name) if word in SPLIT_WORDS}
    return "train" if splits == {"train", "val"} else splits.pop() if len(splits) == 1 else None


def stem_of(name: str) -> str:
    """What is left without the words for a split or a holder: `seg`, of `seg_train_images`."""
    return "".join(w for w in words_of(name) if w not in SPLIT_WORDS and not HOLDER.fullmatch(w))


def are_holders(names: Iterable[str]) -> bool:
    """True of `images` alone, or of `part_1` and `part_2`; not of `cat_images` and `dog_images`."""
    distinct = {tuple(words_of(name)) for name in names}
    return len(distinct) == 1 and any(map(HOLDER.fullmatch, distinct.pop()))


def is_for_annotations(name: str) -> bool:
    return bool(ANNOTATIONS.fullmatch("".join(words_of(name))))


def is_for_unlabelled(name: str) -> bool:
    return bool(UNLABELLED.fullmatch(stem_of(name)))
