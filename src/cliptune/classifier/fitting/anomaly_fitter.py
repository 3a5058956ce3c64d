"""Fits a detector to normal pictures, and scores every labelled picture as if it were new."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from cliptune.data.pictures import Item, identity_of, name_of, some_items
from cliptune.errors import CliptuneError, some_of
from cliptune.features.encoders import EMBEDDING
from cliptune.features.encoding import encode
from cliptune.features.patches import PatchEncoder
from cliptune.features.store import FeatureStore
from cliptune.grouping import grouped
from cliptune.heads import Confidence, Fit, Head, TrainingSet
from cliptune.heads.anomaly import NO_KIND, NORMAL, Detection, fit_detector, picture_scores
from cliptune.heads.candidates import Candidate, Choice, Mixing
from cliptune.heads.copies import find_copies
from cliptune.heads.decision import HeldOut
from cliptune.heads.normal import NORMAL_FOR_DEFAULT
from cliptune.progress import progress_bar
from cliptune.prompts import Checkpoint, unit

from ..gallery import Gallery
from ..model.anomaly_model import ANOMALY, SKETCH_WIDTH, AnomalyModel, logits_of
from ..model.config import AUTO, BACKBONE, EncoderRecord, ModelConfig
from ..model.examples import Example, KeptExamples
from ..model.summary import FitSummary, Score
from .estimate import OWN_ANSWERS
from .fitter import FitResult

logger = logging.getLogger(__name__)

MIN_NORMAL = 3
# It learns from at most so many tiles, and at least so many pictures. The others are only scored,
# so that neither memory nor the cache grows with them.
NORMAL_LEARNED, BAD_LEARNED = (200, 12), (64, 8)
QUICK_PICTURES, QUICK_POOL, QUICK_BANK = 48, 32, 1024
PATCHES, NO_CONFIDENCE = "patches", Confidence.of_names(torch.empty(2, 0))
ONE_GROUP = "The normal pictures are all of one group, so the false alarms hold only for that."
LIKE_COPIES = (
    "Pictures that look like copies of others, and so do not count as held out: {:,}. If they only "
    "look alike, give each a `group`."
)
FAR_OUT = 3  # In interquartile ranges above the upper quartile, as Tukey has it.
MIN_FOR_QUARTILES = 12
SUSPECTS = (
    "Normal pictures that are far odder than the others: {:,} ({}). A defect among them raises the "
    "threshold, and hides its like. Take out any that has one, and fit again."
)

Items = Sequence[Item[int]]


class AnomalyFitter:
    """The label 0 is normal. The `pool` has no labels, and serves only the quick guesses."""

    def __init__(self, config: ModelConfig, gallery: Gallery, labelled: Items, pool: Items) -> None:
        self._config, self._gallery, self._labelled, self._pool = config, gallery, labelled, pool
        self._model, self._notes = cast(AnomalyModel, gallery.model), list[str]()

    def fit(self, scores_all: bool = True) -> FitResult:
        learned, others = self._split()
        read = list(self._patches(learned, self._model.store))
        if sum(item.labels == (0,) for item, _ in read) < MIN_NORMAL:
            raise CliptuneError(
                f"It takes {MIN_NORMAL} different, readable pictures of {self._config.normal} to "
                f"learn what is normal, and {NORMAL_FOR_DEFAULT} for the default threshold."
            )
        items, patches = [item for item, _ in read], torch.stack([one for _, one in read]).float()
        names = sorted({item.kind for item in items} - {""})
        numbers = torch.tensor([_kind_of(item, names) for item in items])
        blocks = self._grouped(items, embeddings := unit(patches.mean(1))).blocks
        found = fit_detector(patches, numbers, blocks)
        features = [torch.column_stack([embeddings, found.scores])]
        fold_of = {one.group: at for one, at in zip(items, found.folds, strict=True) if one.group}
        for item, own in self._patches(others if scores_all else [], None):
            detector, own = found.detector.without(fold_of.get(item.group, -1)), own.float()[None]
            features.append(torch.column_stack([unit(own.mean(1)), picture_scores(detector(own))]))
            items.append(item)
        if others and not scores_all:
            self._notes.append(f"Only `cliptune fit` would use {len(others):,} further labels.")
        return self._result(found, names, items, torch.cat(features))

    def refit(self) -> Callable[[Tensor], Tensor]:
        """A rough detector on the gallery's sketches, from its rows [N, D] to logits [N, 2].

        While few pictures are labelled as normal, it takes most of the pool to be so.
        """
        gallery, width = self._gallery, self._gallery.widths[EMBEDDING]
        normal, bad = (own[-QUICK_PICTURES:] for own in _by_label(self._labelled))
        normal += some_items(self._pool, max(QUICK_POOL - len(normal), 0))
        if len(normal) < MIN_NORMAL:
            return lambda rows: torch.zeros(len(rows), 2)
        known = gallery.features[[gallery.index_of(one.picture) for one in (*normal, *bad)]]
        kinds = torch.tensor([NORMAL] * len(normal) + [NO_KIND] * len(bad))

        def sketches(rows: Tensor) -> Tensor:
            return rows[:, width:].unflatten(1, (-1, SKETCH_WIDTH)).contiguous()

        found = fit_detector(sketches(known), kinds, torch.arange(len(kinds)), QUICK_BANK)
        threshold = found.scores[: len(normal)].quantile(0.95)

        def head(rows: Tensor) -> Tensor:
            scores = torch.cat(
                [picture_scores(found.detector(sketches(one))) for one in rows.split(256)]
            )
            cosines, nearest = (rows[:, :width] @ known[:, :width].T).max(1)
            scores = found.scores[nearest].where(cosines > 1 - 1e-5, scores)  # It is in the bank.
            return logits_of((scores - threshold)[:, None])

        return head

    def _split(self) -> tuple[Items, Items]:
        """Those to learn from, the normal ones first, and the others. Each file counts once."""
        each = {(identity_of(item.picture), item.labels): item for item in self._labelled}
        if copies := len(self._labelled) - len(each):
            self._notes.append(f"Left out, as they are given twice: {copies:,} pictures.")
        # By their content, which is a fair draw, and stays much the same when pictures are added.
        kinds = grouped((each[key] for key in sorted(each)), attrgetter("kind")).values()
        in_turn = [item for turn in zip_longest(*kinds) for item in turn if item]
        normal, bad = _by_label(in_turn)
        tiles = math.prod(self._model.encoders[0].tiles)
        first, second = (max(most // tiles, least) for most, least in (NORMAL_LEARNED, BAD_LEARNED))
        return normal[:first] + bad[:second], normal[first:] + bad[second:]

    def _patches(self, items: Items, store: FeatureStore | None) -> Iterator[tuple[Item, Tensor]]:
        """Those that can be read, with their patches [P, D]."""
        model, pictures = self._model, [item.picture for item in items]
        encoder = PatchEncoder(model.image_model, model.tiles, _in_fp16, (PATCHES,))
        encoded = encode(model.viewed(pictures), [encoder], store, size=4)
        for batch in progress_bar(encoded, total=math.ceil(len(items) / 4), desc="encoding"):
            for error in batch.unreadable.values():
                logger.warning("%s", error)
                self._notes.append("Pictures that could not be read are left out.")
            for row, at in enumerate(batch.positions):
                yield items[at], batch.features[PATCHES][row].half().cpu()

    def _grouped(self, items: Items, embeddings: Tensor) -> TrainingSet:
        plain = TrainingSet.of(embeddings, torch.tensor([item.labels[0] for item in items]), 2)
        for given in ([item.group for item in items], [""] * len(items)):
            training = find_copies(plain, given)
            if len(training.blocks[training.labels == 0].unique()) > 1:
                return training
            self._notes.append(ONE_GROUP)
        return plain

    def _fair(self, items: Items, training: TrainingSet) -> Tensor:
        """bool [N]: those that stand for new pictures, being no copies and not picked."""
        is_first = torch.zeros(len(items), dtype=torch.bool)
        is_first[np.unique(training.groups, return_index=True)[1]] = True
        if copies := int((~is_first).sum()):
            self._notes.append(LIKE_COPIES.format(copies))
        is_picked, is_normal = torch.tensor([one.is_picked for one in items]), training.labels == 0
        if is_picked[is_normal].any() and (is_normal & ~is_picked).sum() < MIN_NORMAL:
            is_picked &= ~is_normal
            self._notes.append("The normal pictures were picked as odd, so it flags too few.")
        return is_first & ~is_picked

    def _fence(self, items: Items, scores: Tensor) -> float:
        """The anomaly beyond which a normal picture is an outlier. It notes those."""
        normal = [at for at, item in enumerate(items) if item.labels == (0,)]
        low, high = scores[normal].quantile(torch.tensor([0.25, 0.75])).tolist()
        fence = high + FAR_OUT * (high - low) if len(normal) >= MIN_FOR_QUARTILES else math.inf
        if odd := [Path(name_of(items[at].picture)).name for at in normal if scores[at] > fence]:
            self._notes.append(SUSPECTS.format(len(odd), some_of(odd)))
        return fence

    def _result(
        self, found: Detection, kinds: list[str], items: Items, features: Tensor
    ) -> FitResult:
        """`features` are each picture's embedding, and then its held-out anomaly."""
        own, model = self._config, self._model
        widths, logits = {EMBEDDING: features.shape[1] - 1, ANOMALY: 1}, logits_of(features[:, -1:])
        fair = self._fair(items, training := self._grouped(items, features[:, :-1]))
        training = replace(training, features=features, widths=(*widths.values(),), is_picked=~fair)
        each = logits, logits, logits[:, 0], training.targets, training.groups, training.blocks
        held_out = HeldOut(*(values[fair] for values in each))
        weights = vars(found.detector) | {"bank": found.detector.bank.half()}
        record, confidence = EncoderRecord.of(BACKBONE, model.image_model), NO_CONFIDENCE
        about = {"tiles": model.tiles, "kinds": kinds, "classnames": own.classes.labels}
        about |= {"trainer": AUTO, "backbone": record.name}
        learned = Checkpoint(Path(), weights, 1, None, None, about)
        fence = self._fence(items, features[:, -1])
        summary = self._summary(found, held_out)
        config = replace(own, learned=learned, encoders=[record], confidence=confidence)
        config = replace(config, held_out=held_out, summary=summary).deciding(own.goals)
        # As a fit of a head that reads the anomaly. A label is doubted beyond the threshold, or
        # beyond the fence, since a defect among the normal pictures may itself be the threshold.
        doubting = config.decision(*each[1:3])[0].diff().maximum(features[:, -1:] - fence)
        head = Head.linear(logits_of(torch.eye(features.shape[1])[:, -1:]).T)
        chosen = Candidate(summary.chosen, head, Mixing({}), logits)
        choice = Choice([], chosen, [], torch.arange(len(items)), logits_of(doubting))
        examples = KeptExamples([Example.of(item, True) for item in items], features, widths)
        fit = Fit(chosen.name, head, confidence, choice)
        return FitResult(AnomalyModel(config, model.runtime), fit, examples, training)

    def _summary(self, found: Detection, held_out: HeldOut) -> FitSummary:
        from sklearn.metrics import roc_auc_score

        is_normal, has_learned = held_out.targets[:, 0], bool(found.detector.direction.any())
        notes, estimate = [], None if is_normal.all() else Score("Estimate")
        if estimate:
            auroc = roc_auc_score(~is_normal, held_out.logits[:, 1])
            notes.append(f"The AUROC of the held-out pictures is {auroc:.1%}.")
        if found.gain is not None:
            verdict = "and are learned from" if has_learned else "too little or too unsure to use"
            notes.append(f"The bad pictures add {100 * found.gain:.1f} points of AUROC, {verdict}.")
        notes += ["Nothing is learned from the pictures without labels."] * bool(self._pool)
        notes += [OWN_ANSWERS] * all(item.is_own_answer for item in self._labelled)
        name = "Nearest normal patch" + " + known defects" * has_learned
        return FitSummary(name, [], estimate, [*notes, *dict.fromkeys(self._notes)], len(is_normal))


def _in_fp16(grid: Tensor) -> dict[str, Tensor]:
    return {PATCHES: grid.flatten(1, 2).half()}


def _by_label(items: Items) -> list[list[Item[int]]]:
    return [[item for item in items if item.labels == (label,)] for label in (0, 1)]


def _kind_of(item: Item[int], names: Sequence[str]) -> int:
    if item.labels == (0,):
        return NORMAL
    return names.index(item.kind) if item.kind in names else NO_KIND
