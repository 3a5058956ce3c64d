"""The page's routes. Only a browser on this machine that knows the address's token is answered."""

import io
import re
import secrets
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, Response, abort, redirect, request

from cliptune.data import read_image
from cliptune.data.labels.cells import CHOSEN, SKIPPED, Answer
from cliptune.data.labels.labels import Change, Conflict
from cliptune.errors import CliptuneError

from . import views
from .session import ROUND, Session

# With any port, as an SSH tunnel may have another than the server.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
SIDES = {"tile": 320, "stage": 900, "large": 2000}
MAX_REQUEST_BYTES = 2**20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(session: Session, token: str, ticket: str) -> Flask:
    """The page is at /`token`/. /`ticket`/ leads there once: it is for starting a browser, whose
    command line other users of the machine can read.
    """
    app, tickets = Flask(__name__, static_folder=None), [ticket]
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.register_blueprint(_routes(session), url_prefix=f"/{token}")

    @app.before_request
    def guard() -> Any:
        host, given = request.headers.get("Host", ""), request.path.split("/")[1].encode()
        if not OWN_HOST.fullmatch(host) or request.origin not in (None, f"http://{host}"):
            abort(403)
        if tickets and secrets.compare_digest(given, tickets[0].encode()):
            tickets.clear()
            return redirect(f"/{token}/")
        if not secrets.compare_digest(given, token.encode()):
            abort(403, "Open the address that `cliptune label` printed. Each start has a new one.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(CliptuneError)
    def refuse(error: CliptuneError) -> Any:
        return {"error": str(error)}, 409 if isinstance(error, Conflict) else 400

    return app


def _routes(session: Session) -> Blueprint:
    page = Blueprint("page", __name__, static_folder="page", static_url_path="/page")

    def picture_at(index: object) -> Path:
        if type(index) is not int or not 0 <= index < len(session.gallery.pictures):
            abort(404)
        return session.gallery.pictures[index]

    def answer_in(given: object) -> Answer:
        match given:
            case list(names) if all(isinstance(name, str) for name in names):
                if len(names) > 1 and not session.labels.now.multi_label:
                    raise CliptuneError("A picture has one class, unless you add --multi-label.")
                return tuple(sorted(set(names)))
        return SKIPPED if given == SKIPPED else None if given is None else abort(400)

    def change_in(given: object) -> Change:
        match given:
            case {
                "id": index,
                "was": was,
                "answer": answer,
                "guess": None | list() as guess,
                **rest,
            }:
                picture, guessed = (
                    picture_at(index),
                    None if guess is None else tuple(map(str, guess)),
                )
                reason = session.reasons.get(index, CHOSEN)
                answers = answer_in(was), answer_in(answer)
                is_undo = bool(rest.get("undo"))
                confirms = answer == was and not is_undo
                return Change(picture, *answers, reason, guessed, is_undo, confirms)
        abort(400)

    @page.get("/")
    def index() -> Response:
        return page.send_static_file("index.html")

    @page.get("/state")
    def state() -> Any:
        return views.state(session)

    @page.get("/pictures")
    def pictures() -> Any:
        if "like" in request.args:
            picture_at(request.args.get("like", type=int))
        if request.args.get("words") == "":
            abort(400)
        return views.listing(session, request.args, max(request.args.get("start", 0, int), 0))

    @page.get("/pictures/<int:index>/<any(tile, stage, large):size>")
    def thumbnail(index: int, size: str) -> Response:
        content = _thumbnail(picture_at(index), SIDES[size])
        return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @page.post("/labels")
    def label() -> Any:
        changes = request.json if isinstance(request.json, list) else abort(400)
        session.labels.change(list(map(change_in, changes)))
        return views.state(session)

    @page.post("/classes")
    def edit_classes() -> Any:
        match request.json:
            case {"add": str(name)}:
                session.check_fits_a_prompt(name)
                session.labels.add_class(name)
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
        session.queue_random(views.state(session)["random_needed"] or ROUND)
        return views.state(session)

    return page


@lru_cache(64)
def _thumbnail(picture: Path, side: int) -> bytes:
    """A new JPEG, so that neither the file's own bytes nor its tags reach the browser."""
    image, content = read_image(picture, reduced_to=side), io.BytesIO()
    image.thumbnail((side, side))
    image.save(content, "JPEG", quality=90)
    return content.getvalue()
