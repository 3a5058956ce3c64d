"""Keeps a library's warnings from users whom they would only mislead."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def only_errors_from(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
