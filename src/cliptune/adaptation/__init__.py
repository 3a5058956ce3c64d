"""Test-time adaptation: views of an image, confidence selection, objectives, the tuning step."""

from .banks import Bank
from .bongard import Sides, linear_svm, nearest_mean
from .episodes import (
    WEIGHT_GROUPS,
    Episode,
    LabelTokenTuner,
    ShiftEpisode,
    WeightsEpisode,
    descend,
    prompt_episode,
    reach_of_tuning,
)
from .objectives import (
    entropy,
    leaders,
    log_mean_probability,
    marginal_entropy,
    most_confident,
    take,
    vote_counts,
    vote_logits,
)
from .statistics import blending_statistics
from .view_features import Views
from .views import ViewMaker
