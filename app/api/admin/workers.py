"""Listing, adding, draining and removing workers. Every route answers with the fleet as it then is."""

import logging
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from app.discovery.membership import Membership
from app.errors import InvalidRequest, NotFound
from app.settings import WorkerConfig
from app.telemetry.snapshot import NameView, Sample, Snapshot, WorkerView
from app.workers import Fleet, Worker
from app.workers.worker import ResolvedConfig

log = logging.getLogger("tidegate")


class Conflict(InvalidRequest):
    status, code = 409, "conflict"


class Leaving(BaseModel):
    model_config = ConfigDict(extra="forbid")

    move: bool = Field(False, description="Move its requests to other workers now, where they can.")


class FleetView(BaseModel):
    workers: Sequence[WorkerView]
    dns: list[NameView]


def view_fleet(snapshot: Snapshot) -> FleetView:
    return FleetView(workers=snapshot.workers, dns=snapshot.dns)


def add_worker_routes(routes: APIRouter, fleet: Fleet, membership: Membership, sample: Sample) -> None:
    def entry_named(name: str) -> WorkerConfig | None:
        return next((entry for entry in membership.entries.values() if entry.name == name), None)

    def named(name: str) -> list[Worker]:
        """One worker, or all those of a `dns+` entry."""
        if found := [worker for worker in fleet.workers.values() if worker.name == name]:
            return found
        if entry := entry_named(name):
            return [worker for worker in fleet.workers.values() if worker.config_url == entry.url]
        raise NotFound(f"No worker is named {name[:200]!r}. GET /admin/workers lists them.")

    def changed(action: str, name: str, **facts: object) -> FleetView:
        log.info("admin %s a worker", action, extra={"worker": name, **facts})
        return view_fleet(sample())

    @routes.get("/workers", summary="List the workers")
    async def list_workers() -> FleetView:
        return view_fleet(sample())

    @routes.post("/workers", status_code=201, summary="Add a worker")
    async def add_worker(entry: WorkerConfig) -> FleetView:
        """It gets requests once it has passed a probe."""
        members = [worker for worker in fleet.workers.values() if not worker.removed]
        if entry.url in membership.entries or any(worker.config.url == entry.url for worker in members):
            raise Conflict("A worker has this URL already.", param="url")
        if entry_named(entry.name) or any(worker.name == entry.name for worker in members):
            raise Conflict("A worker has this name already.", param="name")
        membership.add(entry)
        return changed("added", entry.name)

    @routes.post("/workers/{name:path}/drain", summary="Give a worker nothing new")
    async def drain_worker(name: str, leaving: Annotated[Leaving, Query()]) -> FleetView:
        for worker in named(name):
            fleet.set_leaving(worker, draining=True, evicting=worker.evicting or leaving.move)
        return changed("drained", name, move=leaving.move)

    @routes.post("/workers/{name:path}/resume", summary="Undo a drain")
    async def resume_worker(name: str) -> FleetView:
        workers = named(name)
        if workers and all(worker.removed for worker in workers):
            raise Conflict("This worker has been removed. Add it again instead.")
        for worker in workers:
            fleet.set_leaving(worker, draining=False, evicting=False)
        return changed("resumed", name)

    @routes.delete("/workers/{name:path}", summary="Remove a worker")
    async def remove_worker(name: str, leaving: Annotated[Leaving, Query()]) -> FleetView:
        """It stays in the list, as `removed`, until its last request has ended."""
        workers = named(name)
        own = next((worker for worker in workers if worker.name == name), None)
        if own and isinstance(own.config, ResolvedConfig) and not own.removed:
            raise Conflict("DNS would bring this address back. Drain it, or remove its whole dns+ entry.")
        if own is None:
            membership.remove(next(url for url, entry in membership.entries.items() if entry.name == name))
        elif not own.removed:
            membership.remove(own.config.url)
        for worker in workers:
            if worker.removed:  # Another entry may still name its address. If added again, it is to serve.
                fleet.set_leaving(worker, draining=False, evicting=worker.evicting or leaving.move)
        return changed("removed", name, move=leaving.move)
