from data.helpers import server, web

__all__ = ["server", "web"]
