"""What the admin API shows of the fleet. Each field is copied by name, so no key can come along."""

from time import monotonic
from typing import Literal

from pydantic import BaseModel, Field

from app.protocol.endpoints import CHAT
from app.settings import WorkerConfig
from app.workers.fleet import Fleet
from app.workers.roster import Roster
from app.workers.worker import Resolved, Worker

State = Literal["starting", "up", "down", "draining", "drained", "removed"]


class WorkerView(BaseModel):
    name: str
    url: str
    source: Literal["config", "admin", "dns"]
    state: State
    engine: str
    models: list[str]
    slots: int
    usable_slots: int = Field(description="Those that this replica may use now.")
    active: int
    busy: bool = Field(description="It says that it is full, and gets nothing new.")
    moving: bool = Field(description="Its requests move away as soon as they can.")
    breaker: Literal["closed", "open", "trial"]
    problem: str | None
    continues: dict[str, bool | None] = Field(
        description="By model: whether it can finish another worker's chat. Null until a probe has told."
    )


class NameView(BaseModel):
    """A `dns+` entry."""

    name: str
    url: str
    addresses: list[str]
    problem: str | None


class FleetView(BaseModel):
    workers: list[WorkerView]
    dns: list[NameView]


def view_fleet(fleet: Fleet, roster: Roster) -> FleetView:
    return FleetView(
        workers=[_view_worker(fleet, roster, worker) for worker in fleet.workers.values()],
        dns=[_view_name(roster, entry) for entry in roster.entries.values() if entry.dns],
    )


def _view_worker(fleet: Fleet, roster: Roster, worker: Worker) -> WorkerView:
    now, config, added = monotonic(), worker.config, roster.was_added(worker.config.url)
    return WorkerView(
        name=worker.name,
        url=config.url,
        source="dns" if isinstance(config, Resolved) else "admin" if added else "config",
        state=_state(worker),
        engine=worker.dialect.name,
        models=list(worker.models),
        slots=worker.slots,
        usable_slots=worker.limit,
        active=worker.active,
        busy=worker.is_busy(now),
        moving=worker.evicting and worker.active > 0,
        breaker=worker.breaker.state(now),
        problem=worker.problem or None,
        continues={model: fleet.continues(worker, model, CHAT.name) for model in worker.models},
    )


def _view_name(roster: Roster, entry: WorkerConfig) -> NameView:
    return NameView(
        name=entry.name,
        url=f"dns+{entry.url}",
        addresses=list(roster.addresses.get(entry.url, ())),
        problem=roster.lookup_problems.get(entry.url),
    )


def _state(worker: Worker) -> State:
    if worker.removed:
        return "removed"
    if worker.draining:
        return "draining" if worker.holders else "drained"
    if worker.up:
        return "up"
    return "down" if worker.ever_up or worker.problem else "starting"
