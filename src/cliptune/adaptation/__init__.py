"""Test-time adaptation: views of an image, confidence selection, objectives, the tuning step."""

from .approximation import Approximation
from .banks import Bank, Pooled
from .episodes import Episode, ShiftEpisode, descend, prompt_episode, reach_of_tuning
from .label_tokens import LabelTokenTuner
from .objectives import entropy, log_mean_probability, marginal_entropy, most_confident, take
from .view_features import Views
from .views import ViewMaker
from .voting import leaders, vote_counts, vote_logits
from .weights import WEIGHT_GROUPS, ScratchModel, WeightsEpisode, blending_statistics

__all__ = [
    "WEIGHT_GROUPS",
    "Approximation",
    "Bank",
    "Episode",
    "LabelTokenTuner",
    "Pooled",
    "ScratchModel",
    "ShiftEpisode",
    "ViewMaker",
    "Views",
    "WeightsEpisode",
    "blending_statistics",
    "descend",
    "entropy",
    "leaders",
    "log_mean_probability",
    "marginal_entropy",
    "most_confident",
    "prompt_episode",
    "reach_of_tuning",
    "take",
    "vote_counts",
    "vote_logits",
]
