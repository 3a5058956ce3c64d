"""What a classifier keeps, beside its weights, to say how sure it is."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from torch import Tensor

from .familiarity import Familiarity


@dataclass(frozen=True)
class Confidence:
    name_features: Tensor  # Unit [C, D]. SigLIP's own score is by these.
    familiarity: Familiarity
    logit_factor: float = 1.0  # One over the temperature, where the weights do not hold it.

    def state(self) -> dict[str, Any]:
        """Tensors and numbers alone, for a checkpoint."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            state["name_features"], Familiarity(**state["familiarity"]), state["logit_factor"]
        )
