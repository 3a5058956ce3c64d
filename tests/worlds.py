"""Made-up features whose truth is known."""

from dataclasses import replace

import torch
from torch.nn import functional as F

from cliptune.classifier.fitting.estimate import held_out_of, summarize
from cliptune.classifier.model.config import ModelConfig
from cliptune.classifier.model.examples import KeptExamples
from cliptune.classifier.model.goals import Goals
from cliptune.data.classes import Classes
from cliptune.heads import ONE_LABEL, Head, TrainingSet, choice

WIDTH = 32


class World:
    """Classes about random centres, and names that point near those."""

    def __init__(self, classes=10, noise=1.6, name_noise=1.0, seed=0, scale=20):
        self._generator, self._noise = torch.Generator().manual_seed(seed), noise
        self.classes, self.centres = classes, self.random(classes)
        self.text = F.normalize(self.centres + name_noise * self.random(classes))
        self.by_names = Head.linear(scale * self.text)
        self.zero_shot = {"names": self.by_names}

    def random(self, count):
        return torch.randn(count, WIDTH, generator=self._generator)

    def draw(self, counts):
        """Features and labels, of that many pictures of every class, or of each in turn."""
        counts = [counts] * self.classes if isinstance(counts, int) else counts
        labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        return F.normalize(self.centres[labels] + self._noise * self.random(len(labels))), labels

    def training(self, counts):
        return TrainingSet.of(*self.draw(counts), self.classes)

    def copied(self, counts, times, blur=0.005):
        """Features, labels and groups, with every picture there several times."""
        features, labels = self.draw(counts)
        groups = torch.arange(len(labels)).repeat(times)
        return (
            F.normalize(features[groups] + blur * self.random(len(groups))),
            labels[groups],
            groups,
        )


def accuracy(logits, labels):
    return float((logits.argmax(1) == labels).float().mean())


def choose(training, zero_shot, seed, outside=None):
    return choice.choose(choice.Problem(ONE_LABEL, training, zero_shot, (), outside or {}), seed)


def decided(fit, training, task=ONE_LABEL, **goals):
    """The config that `fit` would store, with the classes "class 0", "class 1" and so on."""
    classes = Classes([f"class {label}" for label in range(training.classes)], [])
    config = ModelConfig(classes, "", "Auto", task=task, confidence=fit.confidence)
    held_out = held_out_of(fit, training)
    summary = summarize(config, fit, KeptExamples([], training.features, {}), training, held_out)
    return replace(config, held_out=held_out, summary=summary).deciding(Goals(**goals))
