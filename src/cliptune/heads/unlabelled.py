"""What pictures without labels can add to zero-shot, whichever classes they are of."""

from torch import Tensor
from torch.nn import functional as F

from .head import Head
from .learners import ridge
from .mixture import Mixture, nearest

NEIGHBOURS = 5
NEIGHBOUR_WEIGHT = 4.0  # In logits, for a class that all the neighbours are sure of.
DOUBTING_PICTURES = 20  # With this many in all, the neighbours count half.
MIXTURE_NEIGHBOURS = 3  # TransCLIP's.
MIXTURE_WEIGHT = 0.5
MIN_AGREEMENT = 0.8


def adapt(zero_shot: Head, features: Tensor) -> tuple[str, Head]:
    """From unit features [N, D] to the name of what was done, and a linear head."""
    if len(features) <= NEIGHBOURS:
        return "Zero-shot", zero_shot
    logits, neighbours = zero_shot(features), nearest(features, features, NEIGHBOURS + 1)[1][:, 1:]
    around = F.embedding_bag(neighbours, logits.softmax(1), mode="mean")
    weight = NEIGHBOUR_WEIGHT * len(features) / (len(features) + DOUBTING_PICTURES)
    # A linear layer that gives about these, so that no picture has to be kept.
    smoothing = ridge(features, around, features.var(0, correction=0).sum().clamp(min=1e-6))
    name, head = "Zero-shot + neighbours", zero_shot + smoothing * weight

    mixture = Mixture(features, logits.log_softmax(1), 1.0, MIXTURE_NEIGHBOURS)
    mixture.solve()
    clustered = head + Head.linear(*mixture.likelihood()) * MIXTURE_WEIGHT
    if _bears_out(clustered(features).argmax(1), head(features).argmax(1), neighbours):
        name, head = f"{name} + mixture", clustered
    return name, head * _no_surer(head(features), than=logits)


def _bears_out(clustered: Tensor, smoothed: Tensor, neighbours: Tensor) -> bool:
    """TransCLIP's mixture takes the classes to be equally common, and splits one that is not.

    That shows: it then overrules many answers [N], or parts more pictures from their neighbours.
    """

    def cohesion(answers: Tensor) -> Tensor:
        return (answers[neighbours] == answers[:, None]).sum()

    agreement = (clustered == smoothed).float().mean()
    return bool(agreement >= MIN_AGREEMENT and cohesion(clustered) >= cohesion(smoothed))


def _no_surer(logits: Tensor, than: Tensor) -> float:
    """The factor, at most 1, that brings the mean top probability down to the other logits'."""
    from scipy.optimize import brentq

    limit = float(than.softmax(1).amax(1).mean())

    def excess(factor: float) -> float:
        return float((factor * logits).softmax(1).amax(1).mean()) - limit

    return brentq(excess, 0, 1, xtol=1e-4) if excess(0) < 0 < excess(1) else 1.0
