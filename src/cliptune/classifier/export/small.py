"""The fastest small network that gives nearly a classifier's answers, as one ONNX graph."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from cliptune.backbone.preprocessing import describe_resizing
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, identity_of
from cliptune.errors import CliptuneError, some_of
from cliptune.features.encoding import encode, gather
from cliptune.heads import Familiarity, TrainingSet, find_groups
from cliptune.heads.decision import Decision, HeldOut
from cliptune.heads.distillation import Loss, distil, expected_loss, whitening
from cliptune.heads.training_set import targets_of
from cliptune.progress import progress_bar
from cliptune.prompts import unit

from ..model.base import Model
from ..model.onnx_file import names_onnx
from ..model.summary import Threshold
from .files import check_output, write_graph
from .graph import check_graph, describe, serialized, traced
from .student import FEATURES, Student, StudentEncoder

logger = logging.getLogger(__name__)

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
# The fastest first. A fixed order, and no timing, so that every computer makes the same choice.
STUDENTS = (Student(RESNET, 128), *(Student(DINO, side) for side in range(112, 225, 28)))
MIN_PICTURES, MAX_PICTURES, CALIBRATION_PICTURES = 100, 3000, 32


class TeacherAnswers(NamedTuple):
    """What the whole classifier says of N pictures, before its decision."""

    pictures: list[Picture]
    logits: Tensor  # [N, C], calibrated
    familiarity: Tensor  # [N]
    groups: Tensor  # [N]: held out together: copies, a film's frames, and the labels' groups.
    labels: dict[int, tuple[int, ...]]  # Of those that the thresholds are set on, by index.


class Trial(NamedTuple):
    """One small network. Its figures are in percent, and from pictures that were held out."""

    student: Student
    content: bytes
    agreement: float  # "Unknown" is an answer like any other.
    loss: Loss
    thresholds: Sequence[Threshold]
    pictures: int

    def __repr__(self) -> str:
        return f"Trial({self.student}, agreement={self.agreement:.1f}, {self.loss})"


class TooMuchLoss(CliptuneError):
    def __init__(self, tried: Sequence[Trial], message: str) -> None:
        super().__init__(message)
        self.tried = tried


def export_small(
    teacher: Model, pictures: Sequence[Picture], max_loss: float, path: Path
) -> list[Trial]:
    """Writes the last of those that it tried. If none will do, the closest gets another name."""
    teacher.config.task.check_can("a small model")
    if not names_onnx(path):
        raise CliptuneError(f"A small export is ONNX. Name it {path.with_suffix('.onnx')}.")
    check_output(path)
    check_output(aside := path.with_suffix(f".closest{path.suffix}"))
    teacher.check()
    tried = []
    for trial in trials(teacher, teacher_answers(teacher, pictures)):
        tried.append(trial)
        if trial.loss.points <= max_loss:
            write_graph(path, trial.content)
            return tried
    closest = least_loss(tried)
    write_graph(aside, closest.content)
    raise TooMuchLoss(
        tried,
        f"No small model stays within {max_loss:g} points, so {path} was not written. The closest "
        f"({closest.student}) loses {closest.loss.points:.1f}, and is ready to use as {aside}. "
        "More pictures as --pool may lower the loss.",
    )


def least_loss(tried: Sequence[Trial]) -> Trial:
    return min(tried, key=lambda one: one.loss.points)


def teacher_answers(teacher: Model, pictures: Sequence[Picture]) -> TeacherAnswers:
    """For a sample of them, with each file's bytes once."""
    own, different = teacher.config, dict[str, Picture]()
    goals = own.goals.thresholds(own.task, own.classes.labels)
    kept = own.examples.labelled if goals and own.examples else []
    labels = {row.identity: row.labels or () for row in kept if not row.is_picked}
    shuffled = Random(0).sample(pictures, len(pictures))
    if labels:  # They come first, up to half of the sample.
        is_labelled = (one for one in shuffled if identity_of(one) in labels)
        shuffled = [*list(is_labelled)[: MAX_PICTURES // 2], *shuffled]
    for picture in shuffled:
        different.setdefault(identity_of(picture), picture)
        if len(different) == MAX_PICTURES:
            break
    found = {label for identity in different for label in labels.get(identity, ())}
    if lacking := [own.classes.labels[goal.label] for goal in goals if goal.label not in found]:
        raise CliptuneError(
            f"A small model needs its own threshold for {some_of(lacking)}, which takes the "
            "labelled pictures that the classifier was fitted on. Give their folder as --pool."
        )
    _check_count(len(pictures := list(different.values())))
    read, scores, features = [], [], []
    with progress_bar(total=len(pictures), desc="answering", unit="image") as bar:
        for batch in teacher.score(pictures):
            if isinstance(batch, UnreadableImage):
                logger.warning("%s", batch)
                continue
            read += [pictures[at] for at in batch.positions]
            scores.append(teacher.calibrated(batch.logits, batch.features))
            features.append((batch.logits if batch.features is None else batch.features).cpu())
            bar.update(len(batch.logits))
    _check_count(len(read))
    logits, familiarity = map(torch.cat, zip(*scores, strict=True))
    answered = TrainingSet.of(unit(torch.cat(features)), logits.argmax(1), logits.shape[1])
    keys, given = list(map(identity_of, read)), {row.identity: row.group for row in kept}
    grouped = find_groups(answered, [given.get(key, "") for key in keys])[0]
    if (distinct := len(grouped.groups.unique())) < MIN_PICTURES / 2:
        raise CliptuneError(
            f"Of these {len(read):,} pictures, only {distinct} are clearly different. Give --pool "
            "a folder with more."
        )
    known = {at: labels[key] for at, key in enumerate(keys) if key in labels}
    return TeacherAnswers(read, logits, familiarity, grouped.blocks, known)


def _check_count(count: int) -> None:
    if count < MIN_PICTURES:
        raise CliptuneError(
            f"A small export learns from at least {MIN_PICTURES} pictures, and there are {count}. "
            "Give --pool a folder of pictures like those that it will see. They need no labels."
        )


def trials(teacher: Model, taught: TeacherAnswers) -> Iterator[Trial]:
    """From the fastest on. Each is made only when it is asked for."""
    pictures, resizing = teacher.viewed(taught.pictures), describe_resizing(teacher.preprocess)
    for student in STUDENTS:
        logger.info("Trying %s...", student)
        encoder = StudentEncoder(student, resizing, pictures[:CALIBRATION_PICTURES])
        encoded = gather(encode(pictures, [encoder], teacher.store), len(pictures))
        if encoded.unreadable:
            raise next(iter(encoded.unreadable.values()))
        top = _Top(teacher, taught, features := encoded.features[FEATURES])
        graph = traced(top.eval(), FEATURES, features[:2], list(expected := top(features[:1])))
        graph = onnx.compose.add_prefix(graph, "head/", rename_inputs=False, rename_outputs=False)
        graph = onnx.compose.merge_models(encoder.graph, graph, [(FEATURES, FEATURES)])
        about = describe(teacher, encoder.resizing, top.decision, student.network)
        first = encoder.preprocess(encoder.source_of(pictures[0]).image)[None]
        check_graph(content := serialized(graph, about), first, expected)
        yield Trial(student, content, top.agreement, top.loss, top.thresholds, len(pictures))


def agreement(theirs: tuple[Tensor, Tensor], ours: tuple[Tensor, Tensor]) -> float:
    """Of two decisions' answers, in percent."""
    return 100 * float(((theirs[0] == ours[0]).all(1) & (theirs[1] == ours[1])).double().mean())


class _Top(nn.Module):
    """From a student's features to the outputs.

    Its familiarity is its own, as a regression could not tell what it has never seen. So are its
    thresholds, which are set to keep the teacher's promises.
    """

    def __init__(self, teacher: Model, taught: TeacherAnswers, features: Tensor) -> None:
        super().__init__()
        own, (_, logits, familiarity, groups, labelled) = teacher.config, taught
        task, labels, rule = own.task, own.classes.labels, own.decision
        self._head, held_out = distil(task, features, logits, groups)
        self._centre, self._scales = whitening(features)
        answers, is_known = theirs = rule.answers(logits, familiarity)
        seen = TrainingSet.of_targets(self._directions(features), answers, features[:0])
        self._familiarity, of_known = Familiarity.of_pictures(
            seen.grouped(groups, groups).rows(is_known)
        )
        scores = self._familiarity(seen.features).masked_scatter(is_known, of_known)

        rows, targets = list(labelled), targets_of(list(labelled.values()), len(labels))
        fair = HeldOut(
            held_out[rows], held_out[rows], scores[rows], targets, groups[rows], groups[rows]
        )
        start = replace(rule, floors=None)
        self.decision = own.goals.decision(start, labels, self._familiarity, fair)
        goals = own.goals.thresholds(task, labels)
        self.thresholds = [
            Threshold.of(one, labels[one.label], self.decision, fair) for one in goals
        ]
        self.agreement = agreement(theirs, self.decision.answers(held_out, scores))
        both = (rule, logits), (self.decision, held_out)
        chosen = [task.answers(decision(one, scores)[0]) for decision, one in both]
        likely = [Decision.of_prior(task, rule.shares)(one, scores)[0] for _, one in both]
        self.loss = expected_loss(task, likely[0], likely[1], (chosen[0], chosen[1]), groups)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        familiarity = self._familiarity(self._directions(features))
        logits, familiarity = self.decision(self._head(features), familiarity)
        probabilities = self.decision.task.probabilities(logits)
        return {"probabilities": probabilities, "logits": logits, "familiarity": familiarity}

    def _directions(self, features: Tensor) -> Tensor:
        """Of unit length, by steps that Android's NNAPI has."""
        x = (features - self._centre) * self._scales
        return x / ((x * x).mean(1, keepdim=True) * x.shape[1] + 1e-24).sqrt()
