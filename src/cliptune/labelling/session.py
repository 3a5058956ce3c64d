"""What goes on behind the page: encoding, guessing, fitting, and choosing the next pictures."""

import logging
import random
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from cliptune.backbone.image_only import NO_ENCODER
from cliptune.classifier.best_model import Fitter
from cliptune.classifier.fit_folder import LABELLING, count_learned_from, write_fit
from cliptune.classifier.head_model import HeadModel
from cliptune.classifier.summary import FitSummary
from cliptune.data.classes import Classes
from cliptune.data.collection import FitInputs
from cliptune.data.labels.cells import RANDOM, SKIPPED, TYPICAL, UNSURE
from cliptune.data.labels.labels import LABELS_FILE, Labels, Snapshot
from cliptune.data.pictures import Item
from cliptune.errors import CliptuneError
from cliptune.heads import Fit, Head
from cliptune.heads.pool import MAX_POOL
from cliptune.heads.suggestions import margins_of, suggest

from .gallery import Gallery

logger = logging.getLogger(__name__)

ROUND, LONGEST_FIRST_ROUND = 12, 48  # In pictures. The first has two for each class.
FIRST_READY, SECONDS_TO_GATHER = 32, 2.0  # Before the first round, unless all are ready sooner.
QUICK_POOL = 1000
SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_FITS = 0.03, 2.0


class Guesser(NamedTuple):
    labels: Snapshot  # What it has learned from.
    head: Head


class Fitted(NamedTuple):
    labels: Snapshot
    fit: Fit
    summary: FitSummary
    doubts: dict[int, Tensor]  # By picture: held-out logits [C] that go against its label.
    is_written: bool

    def is_saved_for(self, now: Snapshot) -> bool:
        return self.is_written and self.labels.revision == now.revision


class Session:
    """Each job has a thread of its own, so that no slow one holds up a quick one.

    A label refits the method that was last chosen, in a moment. The cross-validation that chooses
    again, estimates and saves is `cliptune fit`'s, and follows behind.
    """

    def __init__(self, model: HeadModel, labels: Labels) -> None:
        if len(model.encoders) == 1:  # If the default one did not load, no refit tries it again.
            model = model.with_options(ENCODER=NO_ENCODER)
        self.labels, self._config = labels, model.config
        self.gallery = Gallery(model, labels.pictures, labels.now.entries)
        self._in_last_classifier = count_learned_from(labels.folder)
        self.guesser: Guesser | None = None
        self.fitted: Fitted | None = None
        self.reasons: dict[int, str] = {}  # Of each picture that was suggested, in order.
        self.failures: dict[str, str] = {}  # By job.
        self.is_exhausted = False  # Whether the last round found nothing to suggest.
        self._stop, self._queueing = threading.Event(), threading.Lock()
        self._started, self._classes_of = time.monotonic(), lru_cache(4)(self._named)
        jobs = [
            (self._encode, lambda: True, 0),
            (self._guess, self._guessing_state, 0),
            (self._suggest, self._suggesting_state, 0),
            (self._fit, self._fitting_state, SECONDS_BETWEEN_FITS),
        ]
        self._threads = [threading.Thread(target=self._repeat, args=j, daemon=True) for j in jobs]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """Stops the jobs, and saves the classifier of all the labels."""
        while self._lacks_pictures and self._encode.__name__ not in self.failures:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        self._stop.set()
        for thread in self._threads:
            thread.join()
        if self._fitting_state() and not self.is_saved:
            self._fit()

    @property
    def is_saved(self) -> bool:
        return bool(self.fitted and self.fitted.is_saved_for(self.labels.now))

    @property
    def _lacks_pictures(self) -> bool:
        """Until as many are read again, a fit would replace the last classifier by a poorer one."""
        gallery = self.gallery
        return len(gallery.indices) < self._in_last_classifier and not gallery.is_complete

    @property
    def queue(self) -> list[int]:
        """The suggested pictures that have no answer yet."""
        entries, pictures = self.labels.now.entries, self.gallery.pictures
        return [index for index in self.reasons if pictures[index] not in entries]

    def queue_random(self, count: int) -> None:
        """They come next."""
        with self._queueing:
            free = (~self._taken(len(self.gallery.pictures))).nonzero()[:, 0].tolist()
            drawn = random.Random(len(self.reasons)).sample(free, min(count, len(free)))
            self.reasons = dict.fromkeys(drawn, RANDOM) | self.reasons

    def check_fits_a_prompt(self, name: str) -> None:
        """A name that is too long for the backbone is refused now, and stops no fit."""
        self.gallery.model_for(self._config).text_features([name])

    def _repeat(self, job: Callable[[], None], state: Callable[[], Hashable], pause: float) -> None:
        """Runs `job` whenever `state` is something new. With a false one there is nothing to do."""
        done = None
        while not self._stop.wait(SECONDS_BETWEEN_LOOKS):
            if (now := state()) and now != done:
                done = now
                try:
                    job()
                    self.failures.pop(job.__name__, None)
                except Exception as error:  # The page says so, and labelling goes on.
                    logger.error("%s", error, exc_info=not isinstance(error, CliptuneError))
                    self.failures[job.__name__] = str(error) or type(error).__name__
                self._stop.wait(pause)

    def _encode(self) -> None:
        self.gallery.fill(self._stop)

    def _guessing_state(self) -> Hashable:
        now = self.labels.now
        return self.gallery.has_the_first and len(now.classes) > 1 and now.revision

    def _guess(self) -> None:
        now, earlier = self.labels.now, self.fitted and self.fitted.fit
        head = self._fitter(self._inputs(now, QUICK_POOL), now).refit(earlier)
        if not (self.guesser and self.guesser.labels.revision >= now.revision):
            self.guesser = Guesser(now, head)

    def _fitting_state(self) -> Hashable:
        """It fits again when the pool has doubled, or is complete."""
        gallery, revision = self.gallery, self._guessing_state()
        pool = len(gallery.pictures).bit_length(), gallery.is_complete, self._lacks_pictures
        return revision and (revision, pool)

    def _fit(self) -> None:
        now, may_write = self.labels.now, not self._lacks_pictures
        fitter = self._fitter(inputs := self._inputs(now, MAX_POOL), now)
        model, summary = fitter.fit()
        if may_write:
            write_fit(self.labels.folder, model, summary, inputs, LABELLING, with_report=False)
        pictures = [self.gallery.indices[item.picture] for item in inputs.train]  # type: ignore[index]
        doubts = {pictures[at]: logits for at, logits in fitter.doubts().items()}
        self.fitted = Fitted(now, fitter.chosen, summary, doubts, may_write)
        if self.labels.now is now and inputs.train:
            self.guesser = Guesser(now, fitter.chosen.head)

    def _suggesting_state(self) -> Hashable:
        gallery, waiting, now = self.gallery, len(self.queue), self.labels.now
        has_waited = time.monotonic() - self._started > SECONDS_TO_GATHER
        has_enough = gallery.is_complete or (has_waited and len(gallery.pictures) >= FIRST_READY)
        is_behind = self._guessing_state() and not (self.guesser and self.guesser.labels is now)
        # With nothing left to show, a moment's wait lets the round follow from all the labels.
        is_due = 0 < waiting < ROUND / 2 or (not waiting and (not is_behind or bool(self.failures)))
        is_ready = gallery.has_the_first and has_enough
        return is_ready and is_due and (now.revision, len(gallery.pictures))

    def _suggest(self) -> None:
        features, now, guesser = self.gallery.features, self.labels.now, self.guesser
        first_round = min(max(ROUND, 2 * len(now.classes)), LONGEST_FIRST_ROUND)
        left, margins = first_round - len(now.labelled) - len(self.queue), None
        if guesser and left < ROUND / 2:
            margins = margins_of(guesser.head(features), now.multi_label)
        with self._queueing:
            widths, taken = list(self.gallery.widths.values()), self._taken(len(features))
            seed = self._config.checked_seed
            found = suggest(features, widths, taken, max(left, ROUND), seed, margins)
            new = dict.fromkeys(found.picked, TYPICAL if margins is None else UNSURE)
            new |= dict.fromkeys(found.random, RANDOM)
            self.reasons = self.reasons | (dict(sorted(new.items())) if found.random else new)
        self.is_exhausted = not new

    def _taken(self, ready: int) -> Tensor:
        """bool [ready]: answered, or waiting for an answer."""
        taken, answered = torch.zeros(self.gallery.total, dtype=torch.bool), self.labels.now.entries
        indices = (self.gallery.indices.get(picture) for picture in answered)
        taken[[*self.reasons, *(index for index in indices if index is not None)]] = True
        return taken[:ready]

    def _inputs(self, now: Snapshot, pool_size: int) -> FitInputs:
        number = {name: at for at, name in enumerate(now.classes)}

        def numbered(names: Iterable[str] | None) -> tuple[int, ...] | None:
            return None if names is None else tuple(sorted(number[n] for n in names if n in number))

        train = [
            Item(picture, numbered(one.answer) or (), one.group, one.is_picked, numbered(one.guess))
            for picture, one in now.labelled.items()
            if picture in self.gallery.indices
        ]
        ready = islice(self.gallery.pictures, len(self.gallery.indices))
        pool = (Item[int](one) for one in ready if now.answer(one) in (None, SKIPPED))
        source, classes = self.labels.folder / LABELS_FILE, self._classes_of(now.classes)
        return FitInputs(source, classes, train, pool=list(islice(pool, pool_size)))

    def _named(self, labels: tuple[str, ...]) -> Classes:
        given = self._config.classes
        return Classes.named(labels, None, dict(zip(given.labels, given.names, strict=True)))

    def _fitter(self, inputs: FitInputs, now: Snapshot) -> Fitter:
        config = replace(self._config, classes=inputs.classes, multi_label=now.multi_label)
        return Fitter(self.gallery.model_for(config), inputs.train, inputs.pool)
