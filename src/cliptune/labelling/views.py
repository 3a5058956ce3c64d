"""What the page is told: how things stand, and lists of pictures with their guesses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliptune.classifier.prediction import probabilities_of
from cliptune.classifier.summary import MIN_RANDOM
from cliptune.data.labels.labels import Snapshot
from cliptune.heads.suggestions import margins_of
from cliptune.heads.thresholds import answers_of

from .session import Session

PAGE_SIZE = 12  # The page shows that many at once.

Json = dict[str, Any]


def state(session: Session) -> Json:
    now, gallery, guesser = session.labels.refresh(), session.gallery, session.guesser
    fitted = session.fitted  # Read once, so that the estimate is of the fit that is called saved.
    counts, summary, estimate = now.counts, fitted and fitted.summary, None
    if summary and (score := summary.estimate):
        estimate = {"accuracy": score.accuracy, "interval": score.interval}
        estimate["pictures"] = len(summary.pictures)
    drawn = sum(not entry.is_picked for entry in now.labelled.values())
    return {
        "classes": [{"name": name, "count": counts[name]} for name in now.classes],
        "multi_label": now.multi_label,
        "labelled": len(now.labelled),
        "total": gallery.total - gallery.unreadable,
        "ready": len(gallery.pictures),
        "unreadable": gallery.unreadable,
        "queue": cards(session, session.queue[: 2 * PAGE_SIZE]),
        "is_exhausted": session.is_exhausted and gallery.is_complete,
        "revision": now.revision,
        "guessed_revision": guesser.labels.revision if guesser else 0,
        "is_saved": bool(fitted and fitted.is_saved_for(now)),
        "estimate": estimate,
        "uncovered": list(summary.uncovered) if summary else [],
        "random_needed": 0 if estimate else max(MIN_RANDOM - drawn, 0),
        "doubted": len(_doubts(session)),
        "failures": list(dict.fromkeys(session.failures.values())),
        "folder": session.labels.folder.name,
    }


def cards(session: Session, indices: Sequence[int]) -> list[Json]:
    guesser = session.guesser
    if not (guesser and indices):
        return _cards(session, indices, None, session.labels.now)
    return _cards(session, indices, guesser.head(session.gallery.features[indices]), guesser.labels)


def listing(session: Session, asked: Mapping[str, str], start: int) -> Json:
    """One page of the pictures that are like some `words` or a picture, or of a guessed `class`."""
    gallery, now, guesser = session.gallery, session.labels.now, session.guesser
    order: list[int] = []
    if "doubted" in asked and (fitted := session.fitted) and (doubts := _doubts(session)):
        shown = list(doubts)[start : start + PAGE_SIZE]
        logits = torch.stack([doubts[index] for index in shown]) if shown else None
        return {"count": len(doubts), "cards": _cards(session, shown, logits, fitted.labels)}
    if "labelled" in asked:
        order = [gallery.indices[one] for one in now.entries if one in gallery.indices][::-1]
    elif gallery.pictures and ("words" in asked or "like" in asked):
        order = gallery.like(asked.get("words") or int(asked["like"])).tolist()
    elif guesser and (name := asked.get("class")) in guesser.labels.classes:
        logits, several = guesser.head(gallery.features), guesser.labels.multi_label
        own = answers_of(logits, several)[:, guesser.labels.classes.index(name)].nonzero()[:, 0]
        by_doubt = own[margins_of(logits[own], several).argsort(stable=True)].tolist()
        order = [index for index in by_doubt if gallery.pictures[index] not in now.entries]
    return {"count": len(order), "cards": cards(session, order[start : start + PAGE_SIZE])}


def _doubts(session: Session) -> dict[int, Tensor]:
    """Less those that have been corrected or confirmed since."""
    if not (fitted := session.fitted):
        return {}

    def is_open(picture: Path) -> bool:
        entry = fitted.labels.entries[picture]
        return entry == session.labels.now.entries.get(picture) and not entry.is_confirmed

    return {at: one for at, one in fitted.doubts.items() if is_open(session.gallery.pictures[at])}


def _cards(
    session: Session, indices: Sequence[int], logits: Tensor | None, learned: Snapshot
) -> list[Json]:
    """`logits` [n, C] are for the classes as they were `learned`, which may since have changed."""
    now, found = session.labels.now, []
    for row, index in enumerate(indices):
        picture = session.gallery.pictures[index]
        card: Json = {"id": index, "name": picture.name, "guess": None}
        card |= {"answer": now.answer(picture), "reason": session.reasons.get(index)}
        if logits is not None and learned.classes == now.classes:
            own = answers_of(logits[row, None], now.multi_label)[0].nonzero()[:, 0].tolist()
            card["guess"] = sorted(now.classes[at] for at in own)
            chances = probabilities_of(logits[row], now.multi_label)
            card["sureness"] = float(chances[own].min()) if own else 1 - float(chances.max())
        found.append(card)
    return found
