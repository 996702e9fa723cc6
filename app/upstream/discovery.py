"""Follows the addresses of each `dns+` entry. Only an answer with addresses in it changes the fleet."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import urlsplit

from app.settings import WorkerConfig
from app.workers.fleet import Fleet
from app.workers.roster import Roster

Resolver = Callable[[str], Awaitable[Iterable[str]]]

log = logging.getLogger("tidegate")


async def system_resolver(host: str) -> Iterable[str]:
    """A and AAAA, with the system's search domains and hosts file."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


class Discovery:
    def __init__(self, fleet: Fleet, roster: Roster) -> None:
        self.resolver: Resolver = system_resolver
        self._fleet = fleet
        self._roster = roster
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._answered = asyncio.Event()

    async def __aenter__(self) -> None:
        """Returns once each name has been looked up, or has had the connect timeout to answer."""
        roster = self._roster
        roster.listeners.append(self._follow_roster)
        self._follow_roster()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._fleet.settings.connect_timeout):
                while self._tasks.keys() - roster.addresses.keys() - roster.lookup_problems.keys():
                    self._answered.clear()
                    await self._answered.wait()

    async def __aexit__(self, *_: object) -> None:
        self._roster.listeners.remove(self._follow_roster)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _follow_roster(self) -> None:
        urls = {url for url, entry in self._roster.entries.items() if entry.dns}
        for url in self._tasks.keys() - urls:
            self._tasks.pop(url).cancel()
        for url in urls - self._tasks.keys():
            self._tasks[url] = asyncio.create_task(self._follow(url))

    async def _follow(self, url: str) -> None:
        """A look-up cannot be cancelled, so it gets no timeout of ours: more would pile up behind it."""
        while True:
            try:
                addresses = _usable(await self.resolver(urlsplit(url).hostname or ""))
                self._found(self._roster.entries[url], addresses)
            except (OSError, ValueError) as error:
                self._failed(self._roster.entries[url], str(error) or type(error).__name__)
            self._answered.set()
            await asyncio.sleep(self._fleet.settings.health_interval)

    def _found(self, entry: WorkerConfig, addresses: tuple[str, ...]) -> None:
        roster = self._roster
        recovered = roster.lookup_problems.pop(entry.url, None) is not None
        if addresses == roster.addresses.get(entry.url) and not recovered:
            return
        facts = {"worker": entry.name, "addresses": addresses}
        log.info("a name was resolved", extra=facts)
        if len({":" in address for address in addresses}) > 1:
            log.warning("a name has IPv4 and IPv6 addresses; a server with both counts twice", extra=facts)
        roster.addresses[entry.url] = addresses
        roster.apply()

    def _failed(self, entry: WorkerConfig, problem: str) -> None:
        if self._roster.lookup_problems.get(entry.url) != problem:
            self._roster.lookup_problems[entry.url] = problem
            kept = self._roster.addresses.get(entry.url, ())
            log.warning("a look-up failed", extra={"worker": entry.name, "cause": problem, "kept": kept})


def _usable(found: Iterable[str]) -> tuple[str, ...]:
    addresses = {ipaddress.ip_address(text) for text in found}
    # A filtering resolver answers 0.0.0.0, and a link-local IPv6 address means nothing without its zone.
    usable = [a for a in addresses if not a.is_unspecified and not (a.version == 6 and a.is_link_local)]
    if not usable:
        raise ValueError("the name has no addresses")
    return tuple(sorted(map(str, usable)))
