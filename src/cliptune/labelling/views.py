"""How things stand, as the page is told several times a second."""

from collections import Counter
from typing import Any

from cliptune.classifier.fitting.estimate import MIN_RANDOM
from cliptune.data.labels.cells import SKIPPED
from cliptune.data.labels.labels import Snapshot
from cliptune.errors import some_of
from cliptune.heads.normal import NORMAL_FOR_DEFAULT

from .listing import answers_by_index, suggested
from .queue import ROUND
from .session import Fitted, Session, task_of
from .thumbnails import tile_shape

SAMPLE_FOR_SHAPE = 7


def state(session: Session, known: str | None = None) -> dict[str, Any]:
    """The answers are left out if the page has them, as the `known` stamp shows."""
    ending, now = session.ending, session.labels.refresh()
    gallery, guesser, queue = session.gallery, session.guesser, session.queue
    lost = queue.still_lost()
    fitted = session.fitted  # Read once, so that the estimate is of the fit that is called saved.
    counts, labelled, estimate = now.counts, now.labelled, _estimate(fitted, now)
    others = Counter(entry.answer for one, entry in now.entries.items() if one not in labelled)
    drawn = [entry.answer for entry in labelled.values() if not entry.is_picked]
    needed = 0 if estimate else MIN_RANDOM - len(drawn)
    if session.normal:  # Until its threshold can keep the promise, an estimate would mislead.
        needed = NORMAL_FOR_DEFAULT - drawn.count((session.normal_in(now),))
    told = {
        "revision": now.revision,
        "stamp": (stamp := f"{now.revision} {gallery.done}"),
        "classes": [
            {"name": name, "count": counts[name], "key": now.keys[name]} for name in now.classes
        ],
        "several": task_of(now).allows(2),
        "labelled": len(labelled),
        "skipped": others[SKIPPED],
        "none_of_these": others[()],
        "total": gallery.total - len(gallery.unreadable),
        "ready": len(gallery.features),
        "lost": lost,
        "shape": tile_shape(tuple(gallery.pictures[:SAMPLE_FOR_SHAPE])),
        "queue": suggested(session, queue.waiting[: max(queue.wanted, ROUND)]),
        "is_exhausted": queue.is_exhausted and session.is_encoded,
        "guessed_revision": guesser.labels.revision if guesser else 0,
        "map_shows": gallery.model.map_shows,
        "has_guesses": bool(guesser and guesser.labels.classes == now.classes),
        "classifier": session.progress(fitted, now),
        "estimate": None if needed > 0 else estimate,
        "uncovered": list(fitted.summary.uncovered) if fitted else [],
        "random_needed": max(needed, 0),
        "doubts": list(session.open_doubts(fitted, now)),
        "checked": len(choice.held_out) if fitted and (choice := fitted.fit.choice) else 0,
        "notices": [*now.notices, *_notices(session, lost)],
        "is_finishing": session.is_finishing,
        "ending": ending and ending._asdict(),
    }
    if stamp != known:
        told["answers"] = answers_by_index(session, now)
    return told


def _estimate(fitted: Fitted | None, now: Snapshot) -> dict[str, Any] | None:
    """The last one stands during a refit, unless its classes or its labels have gone."""
    if not (fitted and (score := fitted.summary.estimate)):
        return None
    pictures = fitted.summary.held_out
    if fitted.labels.classes != now.classes or pictures > len(now.labelled):
        return None
    return {"accuracy": score.accuracy, "interval": score.interval, "pictures": pictures}


def _notices(session: Session, lost: list[int]) -> list[str]:
    gallery, notices = session.gallery, list(dict.fromkeys([*session.jobs.failures.values()]))
    if unread := gallery.unreadable:
        notices.append(f"Pictures that are left out: {len(unread):,}. {some_of(unread, 2, ' ')}")
    if gone := [gallery.pictures[index].name for index in lost]:
        notices.append(f"These have been moved, replaced or removed: {some_of(gone)}.")
    return notices
