"""What goes on behind the page: encoding, guessing, fitting, and choosing the next pictures."""

import random
import threading
import time
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliptune.classifier.fitting.anomaly_fitter import MIN_NORMAL
from cliptune.classifier.fitting.folder import count_learned_from, write_fit
from cliptune.classifier.model.base import Model
from cliptune.classifier.project import Guess, Project
from cliptune.data.classes import Classes
from cliptune.data.collection import FitInputs
from cliptune.data.labels.cells import SKIPPED
from cliptune.data.labels.labels import LABELS_FILE, Labels, Snapshot
from cliptune.data.names import label_key
from cliptune.data.pictures import Item
from cliptune.errors import CliptuneError
from cliptune.heads import Fit
from cliptune.heads.pool import MAX_POOL
from cliptune.heads.task import Task, task_for
from cliptune.report.runs import LABELLING

from .ending import Ending
from .jobs import SECONDS_BETWEEN_LOOKS, Jobs
from .queue import ROUND, Queue

LONGEST_FIRST_ROUND = 48  # It has two pictures for each class.
FIRST_READY, SECONDS_TO_GATHER = 32, 2.0  # Before the first round, unless all are ready sooner.
QUICK_POOL, SECONDS_BETWEEN_FITS = 1000, 2.0


class Guesser(NamedTuple):
    labels: Snapshot  # What it has learned from.
    head: Guess


class Fitted(NamedTuple):
    labels: Snapshot
    fit: Fit
    model: Model
    doubts: dict[int, Tensor]  # By picture: held-out logits [C] that go against its label.
    is_written: bool

    @property
    def summary(self) -> Any:
        return self.model.config.summary


def task_of(labels: Snapshot) -> Task:
    return task_for(labels.multi_label)


class Session:
    """A label refits the method that was last chosen, in a moment. The cross-validation that
    chooses again, estimates and saves is `cliptune fit`'s, and follows behind.
    """

    def __init__(self, model: Model, labels: Labels) -> None:
        # The others come in a random order, so that those which are ready are a fair sample.
        first, rng = list(labels.now.entries), random.Random(model.config.checked_seed)
        self.project = Project(model, [*first, *rng.sample(labels.pictures, len(labels.pictures))])
        self.labels, self.gallery, self._first = labels, self.project.gallery, len(first)
        self.queue, self.jobs = Queue(self.gallery, labels), Jobs()
        self.normal = model.config.normal
        self.guesser: Guesser | None = None
        self.fitted: Fitted | None = None
        self.is_finishing, self.has_ended = False, threading.Event()
        self.ending: Ending | None = None
        self._in_last_classifier = count_learned_from(labels.folder)
        self._started, self._classes_of = time.monotonic(), lru_cache(4)(self._named)

    def start(self) -> None:
        self.jobs.repeat(self._encode, lambda: True)
        self.jobs.repeat(self._guess, self._guessing_state)
        self.jobs.repeat(self._suggest, self._suggesting_state)
        self.jobs.repeat(self._fit, self._fitting_state, SECONDS_BETWEEN_FITS)

    def finish(self) -> bool:
        """Stops the jobs, and saves the classifier of all the labels. Returns whether its report is
        written too.
        """
        self.is_finishing = True
        while self._lacks_pictures and self._encode not in self.jobs.failures:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        self.jobs.stop()
        self.labels.close()
        if self._fitting_state() and not self.is_saved:
            self.jobs.run(self._fit)
        return self.is_saved and self.jobs.run(self._report)

    def end(self, ending: Ending) -> None:
        self.ending = ending
        self.has_ended.set()

    @property
    def is_saved(self) -> bool:
        return self.progress(self.fitted, self.labels.now) == "saved"

    @property
    def is_encoded(self) -> bool:
        return self.gallery.done == self.gallery.total

    def progress(self, fitted: Fitted | None, now: Snapshot) -> str:
        """Of the classifier of these labels."""
        if not self._can_fit(now):
            return "none"
        if fitted and fitted.is_written and fitted.labels.revision == now.revision:
            return "saved"
        return "failed" if {self._fit, self._encode} & {*self.jobs.failures} else "fitting"

    def open_doubts(self, fitted: Fitted | None, now: Snapshot) -> dict[int, Tensor]:
        """Less those whose label has been changed or confirmed since that fit."""
        if not fitted or fitted.labels.classes != now.classes:
            return {}
        then, pictures = fitted.labels.entries, self.gallery.pictures
        return {
            at: logits
            for at, logits in fitted.doubts.items()
            if (entry := now.entries.get(pictures[at]))
            and entry.answer == then[pictures[at]].answer
            and not entry.is_confirmed
        }

    def guessing_model(self) -> Model:
        """The classifier behind the present guesses, on the encoders that are loaded."""
        if not (guesser := self.guesser):
            raise CliptuneError("There is no guess yet.")
        if self.normal and not self.fitted:
            raise CliptuneError(f"A map takes {MIN_NORMAL} pictures labelled {self.normal}.")
        if self.normal and self.fitted:  # The guesses are rougher than a map could be.
            return self.fitted.model.with_config(classes=self._classes(guesser.labels))
        return self.gallery.model.with_head(guesser.head, self._project_for(guesser.labels).config)

    def check_fits_a_prompt(self, name: str) -> None:
        """A name that is too long for the backbone is refused now, and stops no fit."""
        try:
            if not self.normal:
                self.gallery.text_features(self.gallery.model.templates, (name,))
        except CliptuneError as error:
            raise CliptuneError("That name is too long for the model to read.") from error

    @property
    def _has_the_first(self) -> bool:
        return len(self.gallery.features) > 0 and self.gallery.done >= self._first

    @property
    def _lacks_pictures(self) -> bool:
        """Until as many are read again, a fit would replace the last classifier by a poorer one."""
        return self.gallery.done < min(
            max(self._in_last_classifier, self._first), self.gallery.total
        )

    def _encode(self) -> None:
        for _ in self.gallery.filling():
            if self.jobs.stopping.is_set():
                return

    def _guessing_state(self) -> int:
        now = self.labels.now
        return self._has_the_first and len(now.classes) > 1 and now.revision

    def _guess(self) -> None:
        now, earlier = self.labels.now, self.fitted and self.fitted.fit
        inputs = self._inputs(now, QUICK_POOL)
        if self.fitted and task_of(self.fitted.labels) is not task_of(now):
            earlier = None
        guess = self._project_for(now).refit(inputs.train, inputs.pool, earlier)
        head = (lambda features: self._by_class(now, guess(features))) if self.normal else guess
        if not (self.guesser and self.guesser.labels.revision >= now.revision):
            self.guesser = Guesser(now, head)

    def _fitting_state(self) -> Hashable:
        """It fits again when the pool has doubled, or is complete."""
        revision = self._guessing_state()
        pool = self.gallery.done.bit_length(), self.is_encoded, self._lacks_pictures
        return revision and self._can_fit(self.labels.now) and (revision, pool)

    def _fit(self) -> None:
        now, may_write = self.labels.now, not self._lacks_pictures
        inputs = self._inputs(now, MAX_POOL)
        result = self._project_for(now).fit(inputs.train, inputs.pool)
        if may_write:
            confirmed = {picture for picture, entry in now.entries.items() if entry.is_confirmed}
            write_fit(self.labels.folder, result, inputs, LABELLING, False, confirmed)
        index_of = self.gallery.index_of
        doubts = {index_of(item.picture): self._by_class(now, own) for item, own in result.doubts()}
        self.fitted = Fitted(now, result.fit, result.model, doubts, may_write)  # type: ignore[arg-type]
        if self.labels.now.revision == now.revision and inputs.train and not self.normal:
            self.guesser = Guesser(now, result.fit.head)

    def _report(self) -> None:
        from cliptune.classifier.fitting.report_page import write_run_report  # It needs Matplotlib.

        write_run_report(self.labels.folder, self.labels.folder, fitted=self.fitted)

    def _suggesting_state(self) -> Hashable:
        ready, waiting, now = self.gallery.done, len(self.queue.waiting), self.labels.now
        has_waited = time.monotonic() - self._started > SECONDS_TO_GATHER
        has_enough = self.is_encoded or (has_waited and ready >= FIRST_READY)
        guessed = self.guesser.labels.revision if self.guesser else 0
        # With nothing left to show, a moment's wait lets the round follow from all the labels.
        may_wait = not waiting and guessed < self._guessing_state() and not self.jobs.failures
        is_due = self._has_the_first and has_enough and waiting < self.queue.wanted and not may_wait
        return is_due and (now.revision, ready, waiting)

    def _suggest(self) -> None:
        now, guesser, waiting = self.labels.now, self.guesser, len(self.queue.waiting)
        first_round = min(max(ROUND, 2 * len(now.classes)), LONGEST_FIRST_ROUND)
        left, logits = first_round - len(now.labelled) - waiting, None
        if guesser and left < ROUND / 2 and not self.normal:
            now, logits = guesser.labels, guesser.head(self.gallery.features)
        count = max(left, ROUND, self.queue.wanted - waiting)
        if self.normal:  # From all that are ready now, and in short rounds from the start.
            inputs, count = self._inputs(now, QUICK_POOL), max(ROUND, self.queue.wanted - waiting)
            logits = self._project_for(now).refit(inputs.train, inputs.pool)(self.gallery.features)
        self.queue.add_round(self._project_for(now), count, logits)

    def _inputs(self, now: Snapshot, pool_size: int) -> FitInputs:
        number = {name: at for at, name in enumerate(now.classes)}

        def numbered(names: Iterable[str] | None) -> tuple[int, ...] | None:
            return None if names is None else tuple(sorted(number[n] for n in names if n in number))

        train = [
            Item(picture, numbered(one.answer) or (), one.group, one.is_picked, numbered(one.guess))
            for picture, one in now.labelled.items()
            if self.gallery.index_of(picture) is not None
        ]
        ready = islice(self.gallery.pictures, len(self.gallery.features))
        pool = (Item[int](one) for one in ready if now.answer(one) in (None, SKIPPED))
        source, classes = self.labels.folder / LABELS_FILE, self._classes(now)
        inputs = FitInputs(source, classes, train, pool=list(islice(pool, pool_size)))
        return inputs.against(self._project_for(now).config.classes) if self.normal else inputs

    def _project_for(self, now: Snapshot) -> Project:
        if self.normal:
            own = self.project.config.against(self.normal_in(now), has_own_backbone=True)
            return self.project.with_config(classes=own.classes)
        return self.project.with_config(classes=self._classes(now), task=task_of(now))

    def _classes(self, now: Snapshot) -> Classes:
        return self._classes_of(tuple((name, now.first_names[name]) for name in now.classes))

    def _can_fit(self, now: Snapshot) -> bool:
        has_normal = not self.normal or now.counts[self.normal_in(now)] >= MIN_NORMAL
        return len(now.classes) > 1 and has_normal

    def normal_in(self, now: Snapshot) -> str:
        """It may have been renamed."""
        for names in (now.classes, [now.first_names[name] for name in now.classes]):
            if (key := label_key(str(self.normal))) in (keys := [*map(label_key, names)]):
                return now.classes[keys.index(key)]
        return str(self.normal)

    def _by_class(self, now: Snapshot, logits: Tensor) -> Tensor:
        """[..., C]. What is not normal is guessed to be of the first other class."""
        if not self.normal:
            return logits
        is_normal = torch.tensor([name == self.normal_in(now) for name in now.classes])
        is_later = ~is_normal & ((~is_normal).cumsum(0) > 1)
        return logits[..., (~is_normal).long()].masked_fill(is_later, -torch.inf)

    def _named(self, first_names: tuple[tuple[str, str], ...]) -> Classes:
        """A class that is renamed keeps the words that --names gave it, and else is read anew."""
        given = self.project.config.classes
        plain = Classes.named(given.labels).names
        pairs = zip(given.labels, given.names, plain, strict=True)
        words = {label: own for label, own, usual in pairs if own != usual}
        kept = {
            name: own for name, first in first_names if (own := words.get(name, words.get(first)))
        }
        return Classes.named([name for name, _ in first_names], None, kept)
