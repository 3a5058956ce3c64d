"""Normal against not: two classes, of which only the first needs pictures."""

from typing import ClassVar

from torch import Tensor

from cliptune.errors import CliptuneError

from .one_label import OneLabel
from .task import FALSE_ALARMS, TASKS, Goal

ANOMALOUS = "anomalous"
DEFAULT_FALSE_ALARMS, NORMAL_FOR_DEFAULT = 0.05, 19  # And the pictures that it takes to promise it.


class Normal(OneLabel):
    """A picture's logits are zero and its anomaly. False alarms are the first class's misses."""

    name, goal_class = "normal", ANOMALOUS
    refusals: ClassVar = {
        "a trainer": '{method} cannot learn from normal pictures alone. Use the method "Auto".',
        "a prior": "With --normal the threshold decides. Give --false-alarms in place of --prior.",
        "rejection": "With --normal an unfamiliar picture is anomalous. Leave --reject out.",
        "other examples": "A classifier with `normal` keeps no examples. Fit it on all pictures.",
        "words": "With --normal there is no model that reads words.",
        "a small model": "A small model would lose the patches that --normal needs. Export it all.",
    }

    def is_untaught(self, targets: Tensor) -> bool:
        return False

    def settled(self, goals: list[Goal]) -> list[Goal]:
        if len(goals) > 1:
            raise CliptuneError(
                "With --normal there is one threshold. Give one of --false-alarms, --recall and "
                "--min-precision."
            )
        goal = goals[0] if goals else Goal("recall", 0, 1 - DEFAULT_FALSE_ALARMS)
        return [Goal(FALSE_ALARMS, 0, 1 - goal.value) if goal[:2] == ("recall", 0) else goal]

    def reported(self, goals: list[Goal]) -> list[Goal]:
        """Both kinds of error, whichever was asked for."""
        both = Goal(FALSE_ALARMS, 0, 1), Goal("recall", 1, 0)
        return list({goal[:2]: goal for goal in (*both, *goals)}.values())


NORMAL_OR_NOT = TASKS[Normal.name]
