"""One label a picture: a softmax, and learners that let every class count alike."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import CliptuneError
from cliptune.report.metrics import classification_metrics, warn_if_near_chance

from . import learners
from .candidates import ENSEMBLE, POOL, ZERO_SHOT, Candidate, FeatureSet, Mixing, Part, Recipe
from .confidence import Familiarity
from .folds import Split, cross_validation, small_class_splits
from .head import Head
from .pool import Pool, pool_of
from .stacking import OutOfFoldLogits, stack
from .task import TASKS, Task
from .training_set import TrainingSet
from .unlabelled import adapt

GAUSSIAN, PROBE, KERNEL = "Gaussian", "probe", "ProKeR"
MAX_KEYS = 4000  # The kernel's work grows with the cube of the pictures.
# Only classes with pictures can stand in for one that has none. So where those are few beside the
# ones that have none, the Gaussians' weight is bounded in proportion.
WEIGHT_PER_PICTURED_CLASS = 16.0
WEIGHT_PER_ODDS = 14.0  # The Gaussians' weight over zero-shot's, if that errs half of the time.
MAX_GAUSSIAN_WEIGHT, MIN_ZERO_SHOT_WEIGHT = 6.0, 0.25  # These keep it about as sure as it is right.
EVIDENCE_FOR_OTHER_WORDS = 2.0  # The summed log loss that a later zero-shot must gain on the first.


class OneLabel(Task):
    name, more_templates = "one label", ("openai7",)
    refusals: ClassVar = {
        "a goal for every class": "Raising one class's {measure} lowers another's. Name the class, "
        "as in {example}."
    }
    not_covered = (
        "The estimate says nothing of {}, as a class needs two different pictures to be held out. "
        "Over all classes the accuracy may be much lower."
    )
    pool_veto = 1.5  # It helps far more often than a few held-out pictures can show.
    too_few_to_hold_out = (
        "Fewer than two classes have two different pictures, so nothing can be held out. Its "
        "accuracy is not known, and its probabilities are not calibrated. Label a second picture "
        "of each class. If yours only look alike, as a fixed camera's do, give each a `group`."
    )

    def allows(self, count: int) -> bool:
        return count == 1

    def listed(self, label: Any) -> list[Any]:
        if isinstance(label, list | tuple | set):
            raise CliptuneError(f"A picture has the labels {label}. Give one, or multi_label=True.")
        return [label]

    def label_set(self, labels: tuple[int, ...]) -> None:
        return None

    def number_of(self, labels: Sequence[int]) -> int:
        return labels[0]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def answers(self, logits: Tensor) -> Tensor:
        return logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1])

    def margins(self, logits: Tensor, label: int) -> Tensor:
        return logits[:, label] - logits.index_fill(1, torch.tensor(label), -math.inf).amax(1)

    def sureness(self, logits: Tensor) -> Tensor:
        first, second = logits.softmax(1).topk(2).values.T
        return first - second

    def leads(self, logits: Tensor) -> Tensor:
        return torch.sub(*logits.topk(2).values.T)

    def chances(self, logits: Tensor, answers: Tensor) -> Tensor:
        return (logits.softmax(1) * answers).sum(1)

    def centred(self, logits: Tensor) -> Tensor:
        return logits - logits.mean(1, keepdim=True)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets.to(logits), reduction="none")

    def metrics(self, logits: Tensor, targets: Tensor, labels: Sequence[str]) -> dict[str, Any]:
        truth, ranking = targets.byte().argmax(1), logits.argsort(descending=True, stable=True)
        ranks, confidences = (ranking == truth[:, None]).byte().argmax(1), logits.softmax(1).amax(1)
        return classification_metrics(
            truth.numpy(),
            ranking[:, 0].numpy(),
            confidences.double().numpy(),
            ranks.numpy(),
            labels,
        )

    def check_accuracy(self, accuracy: float, lower_bound: float, classes: int) -> None:
        warn_if_near_chance(accuracy, lower_bound, classes)

    def is_untaught(self, targets: Tensor) -> bool:
        return int(targets.any(0).sum()) == 1

    def folds(self, training: TrainingSet, seed: int, is_cheap: bool) -> list[Split]:
        return cross_validation(training, seed, is_cheap)

    def covered(self, training: TrainingSet, held_out: Tensor) -> Tensor:
        """A random sample among picked pictures is of all classes, however few labels they have."""
        is_sampled = (training.sizes < 2) & training.is_mostly_picked
        return super().covered(training, held_out) | is_sampled

    def splits(
        self, training: TrainingSet, folds: list[Split], seed: int
    ) -> tuple[list[Split], Tensor]:
        """Each kind of split stands for the classes of its size, and every class counts alike."""
        kinds = [(folds, int((training.sizes > 1).sum()))]
        for size in (0, 1):
            if count := int((training.sizes == size).sum()):
                kinds.append((small_class_splits(training, size, seed), count))
        weights = []
        for splits, count in kinds:
            held_out = training.narrowed().rows(torch.cat([split.held_out for split in splits]))
            own = held_out.shares / held_out.sizes[held_out.labels]
            if splits is folds:  # A class's only picture is held out for the estimate alone.
                own *= training.sizes[held_out.labels] > 1
            weights.append(count * own / own.sum())
        return [split for splits, _ in kinds for split in splits], torch.cat(weights)

    def recipes(
        self, training: TrainingSet, zero_shot: Mapping[str, Head], further: Sequence[FeatureSet]
    ) -> dict[str, Recipe]:
        """Only the Gaussians know what to make of a class with one picture or none."""
        written = {name: Part.fixed(head) for name, head in zero_shot.items()}
        text, learned = F.normalize(next(iter(zero_shot.values())).weight), {}
        if training.sizes.min() > 1:
            if len(training.labels) <= MAX_KEYS:
                kernel = partial(learners.kernel_ridge, text=text)
                learned[KERNEL] = {KERNEL: Part(kernel, keeps_pictures=True)}
            learned[PROBE] = {PROBE: Part(learners.probe)}
        learned[GAUSSIAN] = {GAUSSIAN: Part(learners.gaussian)}
        for name, length, is_costly in further:
            wider = {name: Part(learners.gaussian, length, is_costly)}
            learned[f"{GAUSSIAN}, {name}"] = learned[GAUSSIAN] | wider
        alone: dict[str, Recipe] = {name: {name: part} for name, part in written.items()}
        return alone | {f"{ZERO_SHOT} + {name}": written | own for name, own in learned.items()}

    def stack(
        self, training: TrainingSet, recipe: Recipe, logits: Tensor, rows: Tensor, weights: Tensor
    ) -> Mixing:
        seen = OutOfFoldLogits(logits, training.labels[rows], weights, training.groups[rows])
        is_bounded = torch.tensor([part.learn is learners.gaussian for part in recipe.values()])
        absent = (training.sizes == 0).sum()
        most = WEIGHT_PER_PICTURED_CLASS * (training.classes - absent - 1) / absent.sqrt()
        limits = torch.where(is_bounded, most / is_bounded.sum().clamp(min=1), math.inf)
        # Only its name can find a class with no picture, however badly the others' names do.
        is_needed = [bool(absent) and name in (ZERO_SHOT, ENSEMBLE) for name in recipe]
        found = stack(seen, limits, MIN_ZERO_SHOT_WEIGHT * torch.tensor(is_needed))
        return Mixing(dict(zip(recipe, found.tolist(), strict=True)), None, seen.log_loss(found))

    def without_labels(self, zero_shot: Head, embeddings: Tensor) -> tuple[str, Head]:
        return adapt(zero_shot, embeddings)

    def without_folds(
        self, training: TrainingSet, zero_shot: Mapping[str, Head], further: Sequence[FeatureSet]
    ) -> Candidate:
        name, mixing = f"{ZERO_SHOT} + {GAUSSIAN}", Mixing(weights_by_rule(training, zero_shot))
        free = training.narrowed(max([1, *(one.length for one in further if not one.is_costly)]))
        gaussians = (learners.gaussian(training.narrowed()) + learners.gaussian(free)) * 0.5
        head = mixing.head({**zero_shot, GAUSSIAN: gaussians}.__getitem__)
        if pool := pool_of(free):
            head = pool.improve(head, torch.arange(len(free.labels)))
            return Candidate(f"{name} + {POOL}", head, mixing, teacher=mixing)
        return Candidate(name, head, mixing)

    def with_pool(self, pool: Pool, teacher: Head, labelled: Tensor) -> Head:
        return pool.improve(teacher, labelled)

    def familiarity(self, training: TrainingSet, text: Tensor) -> tuple[Familiarity, Tensor]:
        return Familiarity.of_classes(training, text)


ONE_LABEL = TASKS[OneLabel.name]


def weights_by_rule(training: TrainingSet, zero_shot: Mapping[str, Head]) -> dict[str, float]:
    """Only zero-shot can be tried. The more often it errs, the more the Gaussians count."""
    labels, shares, losses, tried = training.labels, training.shares, {}, {}
    for rank, (name, head) in enumerate(zero_shot.items()):
        logits = head(training.features)
        seen = OutOfFoldLogits(
            logits[None], labels, shares / training.sizes[labels], training.groups
        )
        weight, is_wrong = stack(seen), logits.argmax(1) != labels
        losses[name] = seen.count * seen.log_loss(weight) + rank * EVIDENCE_FOR_OTHER_WORDS
        tried[name] = float(weight), seen.count * seen.mean(is_wrong.float())
    best = min(losses, key=losses.__getitem__)
    temperature, errors = tried[best]
    odds, pictured = (
        (errors + 0.5) / (seen.count - errors + 1),
        training.sizes.bool().float().mean(),
    )
    ratio = WEIGHT_PER_ODDS * odds * float(pictured) ** 2
    own = min(max(temperature, MIN_ZERO_SHOT_WEIGHT), MAX_GAUSSIAN_WEIGHT / ratio)
    return {best: own, GAUSSIAN: own * ratio}
