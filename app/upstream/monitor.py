"""Keeps a link and a probing task for each worker of the fleet, for as long as it is in the fleet."""

import asyncio
import contextlib
import logging
import ssl
from pathlib import Path
from time import monotonic

import httpx

from app.errors import ConnectRefused, GatewayError, ResourceExhausted
from app.upstream.link import Link
from app.upstream.probes import Sighting, Unwell, engine_load, look
from app.workers.fleet import Fleet
from app.workers.worker import Worker

SHORTEST_GAP = 0.25  # Between probes, however many failed requests ask for one.
FRESH_INTERVALS = 3  # For how many probe intervals a worker's own metrics are believed.

log = logging.getLogger("tidegate")


class Monitor:
    def __init__(self, fleet: Fleet) -> None:
        self.links: dict[Worker, Link] = {}
        self._fleet = fleet
        self._tasks: dict[Worker, asyncio.Task[None]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._unseen: set[Worker] = set()
        self._all_seen = asyncio.Event()
        self._tls: dict[Path | None, ssl.SSLContext] = {}
        self._no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the public roots takes a while.

    async def __aenter__(self) -> None:
        """Returns once each worker has been looked at, or has had the connect timeout to answer."""
        self._fleet.listeners.append(self._follow_fleet)
        self._follow_fleet()
        if self._unseen:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_seen.wait(), self._fleet.settings.connect_timeout)

    async def __aexit__(self, *_: object) -> None:
        self._fleet.listeners.remove(self._follow_fleet)
        for worker in list(self.links):
            self._drop(worker)
        while self._closing:
            await asyncio.wait(self._closing)

    def reread_certificates(self) -> None:
        """Links take up the new ones with the next change of settings."""
        self._tls = {ca_file: tls for ca_file, tls in self._tls.items() if ca_file is None}

    def _follow_fleet(self) -> None:
        settings, workers = self._fleet.settings, set(self._fleet.workers.values())
        for worker in self.links.keys() - workers:
            self._drop(worker)
        for worker in workers:
            link = self.links.get(worker)
            if link is None:
                link = self.links[worker] = Link(worker, settings, self._tls_for(worker), self._closing)
                self._unseen.add(worker)
                self._tasks[worker] = asyncio.create_task(self._watch(link))
            elif link.config is not worker.config or link.settings is not settings:
                link.reconfigure(settings, self._tls_for(worker))

    def _drop(self, worker: Worker) -> None:
        self.links.pop(worker).close()
        self._unseen.discard(worker)
        task = self._tasks.pop(worker)
        task.cancel()
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _tls_for(self, worker: Worker) -> ssl.SSLContext:
        if not worker.config.url.startswith("https:"):
            return self._no_tls
        ca_file = worker.config.ca_file or self._fleet.settings.worker_ca_file
        if ca_file not in self._tls:
            self._tls[ca_file] = _trusting(ca_file)
        return self._tls[ca_file]

    async def _watch(self, link: Link) -> None:
        worker, sighting, config = link.worker, None, link.config
        while self._tasks.get(worker) is asyncio.current_task():  # anyio can swallow a cancellation.
            link.probe_now.clear()
            if link.config != config:
                sighting, config = None, link.config
            try:
                sighting = await self._probe(link, sighting)
                self._mark_seen(worker)
                if sighting:
                    await self._read_load(link)
            except ResourceExhausted as error:
                log.error("could not probe a worker", extra={"worker": worker.name, "cause": error.message})
            except Exception:
                log.exception("a probe failed unexpectedly", extra={"worker": worker.name})
            self._mark_seen(worker)
            interval = self._fleet.settings.health_interval
            await asyncio.sleep(min(interval, SHORTEST_GAP))
            if interval > SHORTEST_GAP and monotonic() >= worker.pressure_until:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(link.probe_now.wait(), interval - SHORTEST_GAP)

    def _mark_seen(self, worker: Worker) -> None:
        self._unseen.discard(worker)
        if not self._unseen:
            self._all_seen.set()

    async def _probe(self, link: Link, last: Sighting | None) -> Sighting | None:
        worker = link.worker
        try:
            seen = await look(link, last if worker.up and not worker.strikes else None)
        except ResourceExhausted:
            raise
        except GatewayError as error:
            self.strike(worker, error.detail or error.message, refusing=isinstance(error, ConnectRefused))
            return None
        except (Unwell, TimeoutError) as error:
            self.strike(worker, str(error) or "the probe timed out", refusing=False)
            return None
        if worker.up and seen == last and not worker.strikes:
            return seen
        changed = (worker.dialect, worker.models, worker.reported_slots) != (
            seen.dialect,
            seen.models,
            seen.slots,
        )
        news = changed or not worker.up
        if changed or worker.refusing:
            worker.continues.clear()
        worker.dialect, worker.models, worker.loaded = seen.dialect, seen.models, seen.loaded
        worker.reported_slots = seen.slots
        worker.mark_up()
        self._fleet.refresh()
        if news:
            facts = {"engine": seen.dialect.name, "models": seen.models, "slots": worker.slots}
            log.info("worker is up", extra={"worker": worker.name, **facts})
        return seen

    def strike(self, worker: Worker, problem: str, *, refusing: bool) -> None:
        was_up, first = worker.up, not worker.ever_up and problem != worker.problem
        worker.strike(problem, refusing=refusing)
        if first or was_up != worker.up:
            log.warning("worker is down", extra={"worker": worker.name, "cause": problem})
            self._fleet.refresh()

    async def _read_load(self, link: Link) -> None:
        load = await engine_load(link)
        worker, settings, now = link.worker, self._fleet.settings, monotonic()
        full = load is not None and (
            min(1.0, load[0]) > settings.kv_cache_threshold or load[1] > settings.engine_queue_threshold
        )
        was_full = now < worker.pressure_until
        worker.pressure_until = now + FRESH_INTERVALS * max(settings.health_interval, 1.0) if full else 0.0
        if full != was_full:
            self._fleet.refresh()


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:  # It was good when the settings were read, or the environment names it.
        name = str(ca_file or "SSL_CERT_FILE")
        log.warning("a CA file cannot be used", extra={"file": name, "cause": str(error)})
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody.
