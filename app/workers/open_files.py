"""The limit on open files, which would otherwise be a second, hidden cap on requests."""

import contextlib
import logging
import sys

from app.workers.fleet import Fleet

SPARE = 128  # Probes, scrapes, logs and the listener.
# macOS reports no hard limit, yet refuses a soft one above its own maximum.
_WISHES = (2**20, 2**16, 10240)

log = logging.getLogger("tidegate")


def raise_open_file_limit() -> int | None:
    """Returns the limit now in force, if there is one."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    for wish in _WISHES:
        wanted = max(soft, wish if hard == resource.RLIM_INFINITY else min(wish, hard))
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft


class OpenFiles:
    """A listener of the fleet. It warns each time that the need outgrows the limit."""

    def __init__(self, fleet: Fleet, limit: int | None) -> None:
        self._fleet = fleet
        self._limit = limit
        self._short = False

    def __call__(self) -> None:
        needed = self._needed()
        was_short, self._short = self._short, self._limit is not None and needed > self._limit
        if self._short and not was_short:
            log.warning(
                "the open-file limit is below what the slots need; raise the hard limit (ulimit -Hn)",
                extra={"limit": self._limit, "needed": needed},
            )

    def _needed(self) -> int:
        """A running request has two sockets, and a waiting one has one."""
        settings = self._fleet.settings
        slots = sum(worker.slots for worker in self._fleet.workers.values() if worker.serving)
        waiting = slots if settings.queue_size is None else settings.queue_size
        return 2 * min(slots, settings.max_concurrency or slots) + waiting + SPARE
