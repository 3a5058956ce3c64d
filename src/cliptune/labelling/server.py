"""The page's server. It answers only a browser that knows the token in the address."""

import logging
import mimetypes
import re
import secrets
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, request
from waitress import create_server

from cliptune.data.labels.labels import Conflict
from cliptune.errors import CliptuneError

from .routes import page_routes
from .session import Session

# With any port, as an SSH tunnel may have another than the server.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
MAX_REQUEST_BYTES, THREADS = 2**22, 12
# Windows' registry may have others, with which a browser refuses the page's files.
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(session: Session, host: str | None, port: int, url: str | None) -> tuple[str, str]:
    """Starts it in the background. Returns the page's address, and one that leads there once.

    `host` is the address to listen on, and `url` the one at which a proxy offers the server.
    """
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    host, public = host or "127.0.0.1", urlsplit(url or "")
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listening = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CliptuneError(
            f"Cannot use port {port} of {host}: {error.strerror}. Give another --port or --host."
        ) from error
    origin = f"{public.scheme}://{public.netloc}".lower() if url else None
    app = build_app(session, token, ticket, bool(url or not OWN_HOST.fullmatch(name)), origin)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A screenful of pictures waits.
    # Some proxies take their path off a request, and others leave it on. This allows for both.
    server = create_server(app, sockets=[listening], threads=THREADS, url_prefix=public.path)
    threading.Thread(target=server.run, daemon=True).start()
    name = "localhost" if host in ("0.0.0.0", "::") else name
    base = url.rstrip("/") if url else f"http://{name}:{listening.getsockname()[1]}"
    return f"{base}/{token}/", f"{base}/{ticket}/"


def build_app(
    session: Session, token: str, ticket: str, any_host: bool = False, origin: str | None = None
) -> Flask:
    """The page is at /`token`/. /`ticket`/ leads there once: it is for starting a browser, whose
    command line other users of the machine can read. `origin` is a proxy's.
    """
    app, tickets = Flask(__name__, static_folder=None), [ticket]
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.register_blueprint(page_routes(session), url_prefix=f"/{token}")
    for suffix, kind in TYPES.items():
        mimetypes.add_type(kind, suffix)

    @app.before_request
    def guard() -> Any:
        host, given = request.headers.get("Host", ""), request.path.split("/")[1].encode()
        is_own_page = request.origin in (None, origin, f"http://{host}")
        if not (is_own_page and (any_host or OWN_HOST.fullmatch(host))):
            abort(403, "To reach this page through a proxy, give its address as --public-url.")
        if tickets and secrets.compare_digest(given, tickets[0].encode()):
            tickets.clear()
            return redirect(f"../{token}/")
        if not secrets.compare_digest(given, token.encode()):
            abort(403, "Open the address that `cliptune label` printed. Each start has a new one.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(CliptuneError)
    def refuse(error: CliptuneError) -> Any:
        return {"refusal": str(error)}, 409 if isinstance(error, Conflict) else 400

    @app.errorhandler(400)
    @app.errorhandler(404)
    @app.errorhandler(413)
    @app.errorhandler(500)
    def fail(error: Any) -> Any:
        """The page would take any other reply for a proxy's, and try again for ever."""
        return {"refusal": f"{error.name}."}, error.code

    return app
