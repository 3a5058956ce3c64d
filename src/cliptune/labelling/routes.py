"""What the page can ask for, and what it can change."""

from pathlib import Path
from typing import Any

from flask import Blueprint, Response, abort, request

from cliptune.classifier.heat_maps import heat_map_of
from cliptune.classifier.model.goals import index_of
from cliptune.data import UnreadableImage
from cliptune.data.labels.cells import CHOSEN, SKIPPED, Answer
from cliptune.data.labels.labels import Change, Gone
from cliptune.errors import CliptuneError

from . import listing, views
from .queue import ROUND
from .session import Session, task_of
from .thumbnails import SIDES, as_jpeg, thumbnail

SECONDS_HELD, MOST_QUEUED = 0.2, 400


def page_routes(session: Session) -> Blueprint:
    page = Blueprint("page", __name__, static_folder="page", static_url_path="/page")

    @page.get("/")
    def index() -> Response:
        return page.send_static_file("index.html")

    @page.get("/state")
    def state() -> Any:
        """A page that says what is `known` to it is kept waiting, which sets its pace."""
        if "known" in request.args:
            session.queue.wanted = min(request.args.get("wanted", ROUND, int), MOST_QUEUED)
            session.has_ended.wait(SECONDS_HELD)
        return views.state(session, request.args.get("known"))

    @page.get("/pictures")
    def pictures() -> Any:
        if request.args.get("view") == "review":
            return listing.review(session)
        if "like" in request.args:
            _picture_at(session, request.args.get("like", type=int))
        count = max(request.args.get("count", ROUND, int), 1)
        return listing.browse(
            session, request.args, max(request.args.get("start", 0, int), 0), count
        )

    @page.get("/pictures/<int:index>/<any(tile, stage, large):size>")
    def picture(index: int, size: str) -> Response:
        try:
            scale = session.project.config.viewing.scale
            content = thumbnail(_picture_at(session, index), SIDES[size], scale)
        except UnreadableImage:
            session.queue.lose(index)
            raise
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @page.get("/pictures/<int:index>/map")
    def heat_map(index: int) -> Response:
        picture, model = _picture_at(session, index), session.guessing_model()
        label = index_of(request.args["class"], model.config.classes.labels)
        return Response(as_jpeg(heat_map_of(model, picture, label).draw()), mimetype="image/jpeg")

    @page.post("/labels")
    def label() -> Any:
        given = request.json if isinstance(request.json, list) else abort(400)
        changes, now = [_change_in(session, one) for one in given], session.labels.refresh()
        # The page sends a step again if it got no reply, though that step may have been saved.
        due = [
            one for one in changes if one.answer == one.was or one.answer != now.answer(one.picture)
        ]
        try:
            session.labels.change(due)
        except Gone as error:
            session.queue.lose(session.gallery.pictures.index(error.picture))
            raise
        return views.state(session)

    @page.post("/classes")
    def edit_classes() -> Any:
        match request.json:
            case {"add": str(name)}:
                session.check_fits_a_prompt(name)
                session.labels.add_class(name)
            case {"remove": _} | {"merge": True} if len(session.labels.now.classes) == 2:
                raise CliptuneError("A classifier takes two classes. Add another one first.")
            case {"rename": str(old), "to": str(new), "merge": bool(merge)}:
                session.check_fits_a_prompt(new)
                session.labels.rename_class(old, new, merge)
            case {"remove": str(name)}:
                session.labels.remove_class(name)
            case _:
                abort(400)
        return views.state(session)

    @page.post("/random")
    def draw() -> Any:
        session.queue.add_random(views.state(session)["random_needed"] or ROUND)
        return views.state(session)

    @page.post("/finish")
    def finish() -> Any:
        session.is_finishing = True
        return views.state(session)

    return page


def _picture_at(session: Session, index: object) -> Path:
    if type(index) is not int or not 0 <= index < len(session.gallery.features):
        abort(404)
    return session.gallery.pictures[index]


def _change_in(session: Session, given: object) -> Change:
    match given:
        case {"id": index, "was": was, "answer": answer, "guess": None | list() as guess, **rest}:
            picture = _picture_at(session, index)
            guessed = None if guess is None else tuple(map(str, guess))
            # A picture that was drawn at random is no fair sample if the user sought it out.
            reason = session.queue.reasons.get(index) if rest.get("suggested") else None
            answers = _answer_in(session, was), _answer_in(session, answer)
            is_undo, confirms = bool(rest.get("undo")), bool(rest.get("confirms"))
            return Change(picture, *answers, reason or CHOSEN, guessed, is_undo, confirms)
    abort(400)


def _answer_in(session: Session, given: object) -> Answer:
    match given:
        case list(names) if all(isinstance(name, str) for name in names):
            if len(names) > 1 and not task_of(session.labels.now).allows(len(names)):
                raise CliptuneError("A picture has one class, unless you add --multi-label.")
            return tuple(sorted(set(names)))
    return SKIPPED if given == SKIPPED else None if given is None else abort(400)
