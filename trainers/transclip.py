"""TransCLIP: Boosting Vision-Language Models with Transduction (https://arxiv.org/abs/2406.01837)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cliptune import CliptuneError
from cliptune.adaptation import Views
from cliptune.engine import TRAINER_REGISTRY, TransductiveTrainer, UnlabelledOptions, option
from cliptune.heads import Mixture, nearest
from cliptune.prompts import unit


@dataclass(frozen=True)
class TransCLIPOptions(UnlabelledOptions):
    LAMBDA: float = option(None, least=0)  # The prior's weight: 1, or 0.5 with shots.
    NEIGHBOURS: int = option(3, least=1)  # Of each image, in the graph.
    # The shots' weights. The validation shots choose one; without any, the first is taken.
    GAMMAS: tuple[float, ...] = (0.002, 0.01, 0.02, 0.2)


@TRAINER_REGISTRY.register()
class TransCLIP(TransductiveTrainer):
    """Clusters the whole test set, held close to the model's own answers. It can use shots too."""

    options: TransCLIPOptions
    revision = 1

    @property
    def uses_labels(self) -> bool:
        return self.cfg.DATASET.NUM_SHOTS > 0

    def build_model(self) -> None:
        if min(self.options.GAMMAS, default=-1) < 0:
            raise CliptuneError("GAMMAS must list at least one weight, and none below 0.")
        super().build_model()

    def transduce(self, views: Views) -> Tensor:
        features, log_prior = self.pooled(views)[::2]
        mixture = Mixture(unit(features), log_prior, self.options.LAMBDA, self.options.NEIGHBOURS)
        del log_prior  # It is as large as the soft labels.
        if not self.uses_labels:
            return mixture.solve()

        shots = self.features_of(self.dataset.train_x)
        mixture.add_shots(shots.views.features[:, 0], shots.labels)
        if not self.dataset.val:
            return mixture.solve(self.options.GAMMAS[0])
        val = self.features_of(self.dataset.val)
        stand_ins = nearest(val.views.features[:, 0], mixture.features, 1)[1][:, 0]
        solutions = map(mixture.solve, self.options.GAMMAS)
        return max(
            solutions, key=lambda found: int((found[stand_ins].argmax(1) == val.labels).sum())
        )

    def automatic_options(self) -> dict[str, Any]:
        return {"LAMBDA": 0.5 if self.uses_labels else 1.0}

    def default_templates(self) -> list[str]:
        return authors_templates(self.dataset)


def authors_templates(dataset: Any) -> list[str]:
    """Those of TransCLIP's code, on which StatA, OGA and SOTA were built."""
    is_dtd = dataset.name == "DescribableTextures"
    return [dataset.template.removesuffix(".") if is_dtd else dataset.template]
