"""Plugins for the tests that start real processes. Importing this registers them."""

import os
import signal
import time

from torch.nn import functional as F

from cliptune import CliptuneError
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, TransductiveTrainer
from cliptune.prompts import unit
from cliptune.trainers.zeroshot_clip import ZeroshotCLIP


def die_after(images):
    if images >= int(os.environ.get("DIE_AFTER", 10**9)):
        os.kill(os.getpid(), signal.SIGKILL)


@TRAINER_REGISTRY.register()
class DriftingPrototypes(OnlineTrainer):
    def initial_state(self):
        return {"seen": 0, "sums": 0}

    def step(self, state, views):
        die_after(state["seen"])
        features = views.features[0]
        logits = self.clip.logits(
            features, unit(self.start.class_features(views)[0] + state["sums"])
        )
        state["seen"] += 1
        state["sums"] += 0.1 * logits.softmax(1).T @ features
        return logits


@TRAINER_REGISTRY.register()
class SetPrototypes(TransductiveTrainer):
    def transduce(self, views):
        die_after(len(views.features))
        features, logits = views.features[:, 0], self.untuned_logits(views)[:, 0]
        return logits + 10 * features @ F.normalize(logits.softmax(1).T @ features).T


@TRAINER_REGISTRY.register()
class FailsOnOneRank(ZeroshotCLIP):
    def classify_features(self, features):
        if os.environ["RANK"] == "1":
            raise CliptuneError("out of memory")
        return super().classify_features(features)


@TRAINER_REGISTRY.register()
class FailsWhileTheOtherHangs(FailsOnOneRank):
    """As under NCCL, where a collective does not notice that its peer has gone."""

    def classify_features(self, features):
        super().classify_features(features)
        time.sleep(3600)
