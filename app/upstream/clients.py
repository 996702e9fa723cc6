"""A client for each worker, for as long as it is in the fleet."""

import asyncio
import logging
import ssl
from pathlib import Path

import httpx

from app.runtime import Clock, LiveSettings
from app.upstream.client import WorkerClient
from app.workers import Fleet, Worker

log = logging.getLogger("tidegate")


class WorkerClients(dict[Worker, WorkerClient]):
    def __init__(self, fleet: Fleet, settings: LiveSettings, clock: Clock) -> None:
        self._fleet = fleet
        self._settings = settings
        self._clock = clock
        self._closing: set[asyncio.Task[None]] = set()
        self._configured = settings.configured
        self._tls: dict[Path | None, ssl.SSLContext] = {}
        self._no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the public roots takes a while.
        fleet.changed.subscribe(self._follow_fleet)

    async def aclose(self) -> None:
        for client in self.values():
            client.close()
        while self._closing:
            await asyncio.wait(self._closing)

    def _follow_fleet(self) -> None:
        settings, workers = self._settings.current, self._fleet.workers.values()
        if reloaded := self._configured is not self._settings.configured:  # The CA files are read again.
            self._configured = self._settings.configured
            self._tls = {ca_file: tls for ca_file, tls in self._tls.items() if ca_file is None}
        for worker in self.keys() - set(workers):
            self.pop(worker).close()
        for worker in workers:
            if worker not in self:
                tls = self._tls_for(worker)
                self[worker] = WorkerClient(worker, settings, tls, self._clock, self._closing)
            elif self[worker].configured_by != (worker.config, settings) or reloaded:
                self[worker].configure(settings, self._tls_for(worker))

    def _tls_for(self, worker: Worker) -> ssl.SSLContext:
        if not worker.config.url.startswith("https:"):
            return self._no_tls
        ca_file = worker.config.ca_file or self._settings.current.worker_ca_file
        if ca_file not in self._tls:
            self._tls[ca_file] = _trusting(ca_file)
        return self._tls[ca_file]


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:  # It was good when the settings were read, or the environment names it.
        name = str(ca_file or "SSL_CERT_FILE")
        log.warning("a CA file cannot be used", extra={"file": name, "cause": str(error)})
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody.
