from data.helpers import web

__all__ = ["web"]
