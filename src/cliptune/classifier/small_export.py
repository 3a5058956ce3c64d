"""The fastest small network that gives nearly a classifier's answers, as one ONNX graph."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from timeit import timeit
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from cliptune.backbone.preprocessing import describe_resizing
from cliptune.data import UnreadableImage
from cliptune.data.pictures import identity_of
from cliptune.errors import CliptuneError
from cliptune.features.encoding import encode, gather
from cliptune.heads import Familiarity, TrainingSet, find_groups
from cliptune.heads.distillation import Distilled, Loss, distil, expected_loss, whitening
from cliptune.heads.thresholds import answers_of
from cliptune.progress import progress_bar
from cliptune.prompts import unit

from .model import Model
from .onnx_export import check_graph, describe, session_of, traced
from .prediction import probabilities_of
from .student import FEATURES, Student, StudentEncoder

logger = logging.getLogger(__name__)

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
# The fastest first. A fixed order, and no timing, so that every computer makes the same choice.
STUDENTS = (Student(RESNET, 128), *(Student(DINO, side) for side in range(112, 225, 28)))
MIN_PICTURES, MAX_PICTURES, CALIBRATION_PICTURES = 100, 3000, 32
TURNS, SECONDS_A_TURN = 7, 0.2


class Lessons(NamedTuple):
    """What the teacher says of N pictures."""

    pictures: list[Path]
    logits: Tensor  # [N, C], calibrated
    is_known: Tensor  # bool [N]: not rejected
    groups: Tensor  # [N]: copies and frames of one film are held out together.


class Trial(NamedTuple):
    student: Student
    content: bytes
    agreement: float  # In percent. "Unknown" is an answer like any other.
    loss: Loss


def lessons_of(teacher: Model, pictures: Sequence[Path]) -> Lessons:
    """From a sample of them, with each file's bytes once."""
    different: dict[str, Path] = {}
    for picture in Random(0).sample(pictures, len(pictures)):
        different.setdefault(identity_of(picture), picture)
        if len(different) == MAX_PICTURES:
            break
    pictures = list(different.values())
    _check_count(len(pictures))
    read, outputs, features = [], [], []
    with progress_bar(total=len(pictures), desc="answering", unit="image") as bar:
        for batch in teacher.score(pictures):
            if isinstance(batch, UnreadableImage):
                logger.warning("%s", batch)
                continue
            read += [pictures[at] for at in batch.positions]
            outputs.append(teacher.outputs(batch.logits, batch.features))
            features.append((batch.logits if batch.features is None else batch.features).cpu())
            bar.update(len(batch.logits))
    _check_count(len(read))
    logits, scores = (torch.cat([one[key] for one in outputs]) for key in ("logits", "familiarity"))
    answered = TrainingSet.of(unit(torch.cat(features)), logits.argmax(1), logits.shape[1])
    groups = find_groups(answered, [""] * len(read))[0].groups
    if len(groups.unique()) < MIN_PICTURES / 2:
        raise CliptuneError(
            f"Of these {len(read):,} pictures, only {len(groups.unique())} are clearly different. "
            "Give --pool a folder with more."
        )
    return Lessons(read, logits, scores >= teacher.threshold, groups)


def _check_count(count: int) -> None:
    if count < MIN_PICTURES:
        raise CliptuneError(
            f"A small export learns from at least {MIN_PICTURES} pictures, and there are {count}. "
            "Give --pool a folder of pictures like those that it will see. They need no labels."
        )


def trials(teacher: Model, lessons: Lessons) -> Iterator[Trial]:
    """From the fastest on. Each is made only when it is asked for."""
    pictures, multi_label = lessons.pictures, teacher.config.multi_label
    resizing = describe_resizing(teacher.image_model.preprocess)
    for student in STUDENTS:
        logger.info("Trying %s...", student)
        encoder = StudentEncoder(student, resizing, pictures[:CALIBRATION_PICTURES])
        encoded = gather(encode(pictures, [encoder], teacher.store), len(pictures))
        if encoded.unreadable:
            raise next(iter(encoded.unreadable.values()))
        features = encoded.features[FEATURES]
        distilled = distil(features, lessons.logits, lessons.groups, multi_label)
        head = _Outputs(distilled, features, lessons, multi_label)
        threshold = head.familiarity.threshold(teacher.config.reject)
        content = _assembled(teacher, encoder, head, threshold, features, pictures[0])
        is_known = head(features)["familiarity"] >= threshold
        agreement = _agreement(lessons, distilled.held_out, is_known, multi_label)
        loss = expected_loss(lessons.logits, distilled.held_out, lessons.groups, multi_label)
        yield Trial(student, content, agreement, loss)


def _agreement(lessons: Lessons, logits: Tensor, is_known: Tensor, multi_label: bool) -> float:
    is_same = (answers_of(lessons.logits, multi_label) == answers_of(logits, multi_label)).all(1)
    agrees = (is_known == lessons.is_known) & (is_same | ~is_known)
    return 100 * float(agrees.double().mean())


class _Outputs(nn.Module):
    """Its familiarity is the student's own: a regression could not tell what it has never seen."""

    def __init__(
        self, distilled: Distilled, features: Tensor, lessons: Lessons, multi_label: bool
    ) -> None:
        super().__init__()
        self._head, self._multi_label = distilled.head, multi_label
        self._centre, self._scales = whitening(features)
        known, classes = lessons.is_known, lessons.logits.shape[1]
        rows, answers = self._directions(features[known]), lessons.logits[known].argmax(1)
        self.familiarity = Familiarity.of_pictures(
            TrainingSet.of(rows, answers, classes, lessons.groups[known])
        )

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        logits = self._head(features)
        return {
            "probabilities": probabilities_of(logits, self._multi_label),
            "logits": logits,
            "familiarity": self.familiarity(self._directions(features)),
        }

    def _directions(self, features: Tensor) -> Tensor:
        return unit((features - self._centre) * self._scales)


def _assembled(
    teacher: Model,
    encoder: StudentEncoder,
    head: _Outputs,
    threshold: float,
    features: Tensor,
    first: Path,
) -> bytes:
    expected = head(features[:1])
    top = traced(head.eval(), FEATURES, features[:2], list(expected))
    top = onnx.compose.add_prefix(top, "head/", rename_inputs=False, rename_outputs=False)
    graph = onnx.compose.merge_models(encoder.graph, top, [(FEATURES, FEATURES)])
    describe(graph, teacher, encoder.preprocessing, threshold, encoder.student.network)
    content = graph.SerializeToString()
    check_graph(content, encoder.preprocess(encoder.source_of(first).image)[None], expected)
    return content


def seconds_a_picture(graphs: Sequence[bytes]) -> list[float]:
    """The graphs take turns, so that a slow spell of the computer falls on all alike."""
    sessions = [session_of(graph) for graph in graphs]
    turns = [[_fastest_run(session) for session in sessions] for _ in range(TURNS)]
    return [statistics.median(own) for own in zip(*turns, strict=True)]


def _fastest_run(session: onnxruntime.InferenceSession) -> float:
    shape = [1, *session.get_inputs()[0].shape[1:]]
    feed = {"pixels": np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)}
    seconds: list[float] = []
    # The first run shares the cores with the last session's threads, which spin for a while.
    while len(seconds) < 2 or sum(seconds) < SECONDS_A_TURN:
        seconds.append(timeit(lambda: session.run(None, feed), number=1))
    return min(seconds)
