"""What is in force, from three sources: the settings, the admin API and DNS.

Where the settings and the admin API speak of the same worker or limit, the later change wins. So a
reload keeps an operator's changes, except those to things that the reload itself changes.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from app.settings import Settings, WorkerConfig
from app.workers.fleet import Fleet
from app.workers.worker import Resolved


class Roster:
    def __init__(self, fleet: Fleet) -> None:
        self.configured = fleet.settings
        self.overrides: dict[str, Any] = {}
        self.addresses: dict[str, tuple[str, ...]] = {}  # The last good look-up, by the entry's URL.
        self.lookup_problems: dict[str, str] = {}
        self.listeners: list[Callable[[], None]] = []
        self._fleet = fleet
        self._edits: dict[str, WorkerConfig | None] = {}  # By URL. None is a removal.

    @property
    def entries(self) -> dict[str, WorkerConfig]:
        """By URL. A `dns+` entry stands for any number of workers."""
        entries = _by_url(self.configured) | self._edits
        return {url: entry for url, entry in entries.items() if entry is not None}

    def was_added(self, url: str) -> bool:
        return self._edits.get(url) is not None

    def configure(self, settings: Settings) -> None:
        old, self.configured = self.configured, settings
        before, after = _by_url(old), _by_url(settings)
        self._edits = {url: edit for url, edit in self._edits.items() if before.get(url) == after.get(url)}
        self.override({n: v for n, v in self.overrides.items() if getattr(old, n) == getattr(settings, n)})

    def override(self, values: Mapping[str, Any]) -> None:
        """Replaces all overrides. The values must have been validated."""
        self.overrides = dict(values)
        self._fleet.settings = self.configured.model_copy(update=self.overrides)
        self.apply()

    def add(self, entry: WorkerConfig) -> None:
        self._edits[entry.url] = entry
        self.apply()

    def remove(self, url: str) -> None:
        self._edits[url] = None
        if url not in _by_url(self.configured):
            del self._edits[url]
        self.apply()

    def apply(self) -> None:
        entries = self.entries.values()
        names = {entry.url for entry in entries if entry.dns}
        self.addresses = {url: found for url, found in self.addresses.items() if url in names}
        self.lookup_problems = {url: text for url, text in self.lookup_problems.items() if url in names}
        # An address that is reached in two ways is one worker, and its own entry says most about it.
        members = {entry.url: entry for entry in entries if not entry.dns}
        for member in self._resolved():
            members.setdefault(member.url, member)
        self._fleet.awaits_addresses = bool(names - self.addresses.keys())
        self._fleet.set_members(members.values())
        for listener in self.listeners:
            listener()

    def _resolved(self) -> Iterator[Resolved]:
        for url, entry in self.entries.items():
            for address in self.addresses.get(url, ()):
                yield Resolved.at(address, entry)


def _by_url(settings: Settings) -> dict[str, WorkerConfig]:
    return {entry.url: entry for entry in settings.workers}
