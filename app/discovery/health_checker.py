"""Probes each worker of the fleet, at an interval and whenever a failed request asks for it."""

import asyncio
import logging

from app.discovery.probes import ProbeFailed, engine_load, probe
from app.errors import ConnectRefused, GatewayError, ResourceExhausted
from app.runtime.clock import Clock
from app.runtime.settings import LiveSettings
from app.runtime.tasks import TaskPerKey, wait_for, wait_until
from app.upstream.client import WorkerClient
from app.upstream.clients import WorkerClients
from app.workers.fleet import Fleet
from app.workers.health import HealthTracker
from app.workers.worker import Worker

SHORTEST_GAP = 0.25  # Between probes, however many failed requests ask for one.
FRESH_INTERVALS = 3  # For how many probe intervals a worker's own metrics are believed.

log = logging.getLogger("tidegate")


class HealthChecker(TaskPerKey[Worker]):
    def __init__(
        self,
        fleet: Fleet,
        clients: WorkerClients,
        health: HealthTracker,
        settings: LiveSettings,
        clock: Clock,
    ) -> None:
        super().__init__(fleet.changed, lambda: fleet.workers.values(), self._watch)
        self._clients = clients
        self._health = health
        self._settings = settings
        self._clock = clock

    async def __aenter__(self) -> None:
        """Returns once each worker has been probed, or has had the connect timeout to answer."""
        await super().__aenter__()
        await wait_until(
            lambda: all(worker.health.ever_up or worker.health.problem for worker in self._keys()),
            self._settings.current.connect_timeout,
        )

    async def _watch(self, worker: Worker) -> None:
        client, config = self._clients[worker], worker.config
        while True:
            self._health.probe_started(worker)
            unchanged, config = worker.config == config, worker.config
            try:
                await self._check(
                    client, recognised=unchanged and worker.health.up and not worker.health.strikes
                )
            except ResourceExhausted as error:
                log.error("could not probe a worker", extra={"worker": worker.name, "cause": error.message})
            except Exception:
                log.exception("a probe failed unexpectedly", extra={"worker": worker.name})
            interval = self._settings.current.health_interval
            await asyncio.sleep(min(interval, SHORTEST_GAP))
            if interval > SHORTEST_GAP and self._clock.now() >= worker.health.pressure_until:
                await wait_for(worker.health.probe_wanted, interval - SHORTEST_GAP)

    async def _check(self, client: WorkerClient, *, recognised: bool) -> None:
        worker = client.worker
        try:
            found = await probe(client, worker.engine if recognised else None)
        except ResourceExhausted:
            raise
        except GatewayError as error:
            refusing = isinstance(error, ConnectRefused)
            return self._health.strike(worker, error.detail or error.message, refusing=refusing)
        except (ProbeFailed, TimeoutError) as error:
            return self._health.strike(worker, str(error) or "the probe timed out")
        self._health.probe_passed(worker, found)
        load, settings = await engine_load(client), self._settings.current
        full = load is not None and (
            min(1.0, load[0]) > settings.kv_cache_threshold or load[1] > settings.engine_queue_threshold
        )
        valid_for = FRESH_INTERVALS * max(settings.health_interval, 1.0)
        return self._health.note_pressure(worker, full=full, valid_for=valid_for)
