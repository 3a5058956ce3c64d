"""Work that is done again, in the background, whenever what it depends on has changed."""

import logging
import threading
from collections.abc import Callable, Hashable

from cliptune.errors import CliptuneError
from cliptune.peak_memory import release_freed_memory

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 0.03

Job = Callable[[], None]


class Jobs:
    """Each has a thread of its own, so that no slow one holds up a quick one."""

    def __init__(self) -> None:
        self.failures: dict[Job, str] = {}  # Of those whose last run failed.
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def repeat(self, job: Job, state: Callable[[], Hashable], pause: float = 0) -> None:
        """Runs `job` whenever `state` is something new. With a false one there is nothing to do."""

        def loop() -> None:
            done = None
            while not self.stopping.wait(SECONDS_BETWEEN_LOOKS):
                if (now := state()) and now != done:
                    done = now
                    self.run(job)
                    self.stopping.wait(pause)

        self._threads.append(thread := threading.Thread(target=loop, daemon=True))
        thread.start()

    def run(self, job: Job) -> bool:
        """Returns whether it went well."""
        try:
            job()
            self.failures.pop(job, None)
        except Exception as error:  # The page says so, and labelling goes on.
            logger.error("%s", error, exc_info=not isinstance(error, CliptuneError))
            self.failures[job] = str(error) or type(error).__name__
        release_freed_memory()  # Or each thread keeps as much as it has ever used.
        return job not in self.failures

    def stop(self) -> None:
        self.stopping.set()
        for thread in self._threads:
            thread.join()
