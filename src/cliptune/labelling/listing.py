"""Pictures with their guesses: the suggested ones, and the lists of Browse and Review."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliptune.data.labels.cells import RANDOM, SKIPPED, Answer
from cliptune.data.labels.labels import Snapshot
from cliptune.grouping import grouped

from .session import Session, task_of

LIKELIEST, LEAST_IN_A_SECTION = 5, 12
HEADINGS: dict[Answer, str] = {(): "None of these", SKIPPED: "Skipped", None: "No guess yet"}

Json = dict[str, Any]


class Guesses(NamedTuple):
    learned: Snapshot
    logits: Tensor  # [n, C], for the classes as they were learned

    def rows(self, which: list[int]) -> "Guesses":
        return Guesses(self.learned, self.logits[which])

    def answers(self) -> list[Answer]:
        names, chosen = self.learned.classes, task_of(self.learned).answers(self.logits)
        own = grouped(chosen.nonzero().tolist(), lambda pair: pair[0])
        rows = (own.get(row, ()) for row in range(len(chosen)))
        return [tuple(sorted(names[label] for _, label in pairs)) for pairs in rows]

    def chances(self) -> list[float]:
        task = task_of(self.learned)
        return task.chances(self.logits, task.answers(self.logits)).tolist()

    def likeliest(self) -> list[list[tuple[str, float]]]:
        names, each = self.learned.classes, task_of(self.learned).probabilities(self.logits)
        chances, labels = (one.tolist() for one in each.topk(min(LIKELIEST, len(names))))
        return [
            [(names[label], chance) for label, chance in zip(*row, strict=True)]
            for row in zip(labels, chances, strict=True)
        ]


def suggested(session: Session, indices: list[int]) -> list[Json]:
    return _cards(session, indices, _guesses(session, session.gallery.features[indices]))


def answers_by_index(session: Session, now: Snapshot) -> dict[int, Answer]:
    """Of the pictures that are ready. The latest comes last."""
    pairs = ((session.gallery.index_of(one), entry.answer) for one, entry in now.entries.items())
    return {index: answer for index, answer in pairs if index is not None}


def review(session: Session) -> Json:
    """Each guess is that of a classifier which had not seen the picture's label."""
    if not ((fit := session.fitted) and (doubts := session.open_doubts(fit, session.labels.now))):
        return {"cards": [], "more": {}}
    guesses = Guesses(fit.labels, torch.stack([*doubts.values()]))
    return {"cards": _cards(session, [*doubts], guesses), "more": {}}


def browse(session: Session, place: Mapping[str, str], start: int, count: int) -> Json:
    """About `count` cards for the `place` in the page's address, from `start` on in each section,
    and how many more each has.
    """
    now, features = session.labels.now, session.gallery.features
    answers = {at: one for at, one in answers_by_index(session, now).items() if at < len(features)}
    guesses, query = _guesses(session, features), place.get("words") or place.get("like")
    found = [at for at in range(len(features)) if place.get("all") or at not in answers]
    if place.get("by") == "time":
        groups = {"": [*reversed(answers)]}
    elif place.get("by"):
        groups = _by_class([*reversed(answers)], answers, now, place.get("class"))
    elif query:
        likeness = session.project.likeness(place.get("words") or int(query)).tolist()
        groups = {"": sorted(found, key=likeness.__getitem__, reverse=True)}
    elif guesses:
        found.sort(key=guesses.chances().__getitem__, reverse=True)
        groups = _by_class(found, dict(enumerate(guesses.answers())), now, place.get("class"))
    else:
        groups = {HEADINGS[None]: found}
    end = start + max(count // max(len(groups), 1), LEAST_IN_A_SECTION)
    sections = {at: name for name, own in groups.items() for at in own[start:end]}
    cards = _cards(session, [*sections], guesses and guesses.rows([*sections]))
    return {
        "cards": [card | {"section": sections[card["id"]]} for card in cards],
        "more": {name: len(own[end:]) for name, own in groups.items()},
    }


def _by_class(
    indices: list[int], answers: Mapping[int, Answer], now: Snapshot, wanted: str | None
) -> dict[str, list[int]]:
    """Each combination of several classes is a group, so that no picture is shown twice."""
    groups = grouped(indices, answers.__getitem__)
    return {
        HEADINGS.get(answer) or ", ".join(answer or ()): groups[answer]
        for answer in dict.fromkeys([*((name,) for name in now.classes), *groups])
        if answer in groups and (not wanted or (isinstance(answer, tuple) and wanted in answer))
    }


def _guesses(session: Session, features: Tensor) -> Guesses | None:
    """None while the classes are not those that were learned."""
    guesser = session.guesser
    if guesser and len(features) and guesser.labels.classes == session.labels.now.classes:
        return Guesses(guesser.labels, guesser.head(features))
    return None


def _cards(session: Session, indices: Sequence[int], guesses: Guesses | None) -> list[Json]:
    pictures, reasons = session.gallery.pictures, session.queue.reasons
    cards = [
        {"id": at, "name": pictures[at].name, "is_random": reasons.get(at) == RANDOM}
        for at in indices
    ]
    if not guesses:
        return [card | {"guess": None, "likeliest": []} for card in cards]
    rows = zip(cards, guesses.answers(), guesses.chances(), guesses.likeliest(), strict=True)
    return [
        card | {"guess": guess, "sureness": chance, "likeliest": likeliest}
        for card, guess, chance, likeliest in rows
    ]
