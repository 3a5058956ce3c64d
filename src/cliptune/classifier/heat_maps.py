"""Where any classifier finds its answer, ready to be drawn."""

from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, open_picture
from cliptune.report.heat_map import HeatMap

from .model.base import Model
from .prediction import Prediction

MAX_MAPS = 3  # Of one picture that has several labels.


def heat_map_of(model: Model, picture: Picture, label: int) -> HeatMap:
    values, name = model.heat_map(picture, label).numpy(), model.config.classes.labels[label]
    image = open_picture(picture, model.viewing.scale)
    return HeatMap(model.map_shows.format(name), values, image)


def answer_of(model: Model, picture: Picture) -> Prediction:
    with model.remembering_nothing():
        [outcome] = model.predict([picture])
    if isinstance(outcome, UnreadableImage):
        raise outcome
    return outcome[1]


def labels_to_show(answer: Prediction) -> list[int]:
    """Those that it gives, the likeliest first; or else the likeliest of all."""
    ranked = (-answer.probabilities).argsort(kind="stable").tolist()
    return [label for label in ranked if label in answer.answer][:MAX_MAPS] or ranked[:1]
