"""Where any classifier finds its answer, ready to be drawn."""

from collections.abc import Sequence

from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, open_picture
from cliptune.heads import Fit
from cliptune.report.heat_map import HeatMap

from .fitting.fitter import Fitter
from .model.base import Model
from .model.head_model import HeadModel
from .prediction import Prediction
from .project import Project

MAX_MAPS = 3  # Of one picture that has several labels.


def heat_map_of(model: Model, picture: Picture, label: int) -> HeatMap:
    values, name = model.heat_map(picture, label).numpy(), model.config.classes.labels[label]
    image = open_picture(picture, model.viewing.scale)
    return HeatMap(model.map_shows.format(name), values, image)


def as_if_held_out(model: Model, pictures: Sequence[Picture], fit: Fit | None) -> Model:
    """A head that has learned a picture's label no longer shows why it took it for another.

    The `fit` that made the model spares it choosing again.
    """
    if type(model) is not HeadModel or not (examples := model.config.examples):
        return model
    project = Project(model, [])
    fitter = Fitter(project.config, project.gallery, [], [], examples.without(pictures))
    head = fitter.refit(fit) if fit else fitter.solve().head
    return project.gallery.model.with_head(head, project.config)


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
