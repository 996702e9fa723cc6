"""Takes the snapshot. It never awaits, so the counts in one snapshot agree with each other."""

from collections.abc import Callable
from dataclasses import dataclass

from app.accounting.account import Accounts, ModelAccount
from app.accounting.record import UNKNOWN_MODEL
from app.admission.buffers import BufferBudget
from app.admission.semaphore import AdmissionSemaphore
from app.admission.shedding import LoadShedder
from app.cluster.replica import Replica
from app.discovery.membership import Membership
from app.protocol.endpoints import CHAT
from app.runtime.clock import Clock
from app.runtime.reload import Reloader
from app.runtime.settings import LiveSettings
from app.settings import WorkerConfig
from app.telemetry.snapshot import (
    AccountSnapshot,
    NameView,
    PoolSnapshot,
    Snapshot,
    WorkerPhase,
    WorkerSnapshot,
)
from app.tenants.registry import TenantRegistry
from app.upstream.clients import WorkerClients
from app.workers.capabilities import Capabilities
from app.workers.capacity import CapacityPlanner
from app.workers.fleet import Fleet, ModelPool
from app.workers.worker import ResolvedConfig, Worker


@dataclass(frozen=True, slots=True)
class Sampler:
    fleet: Fleet
    membership: Membership
    capacity: CapacityPlanner
    capabilities: Capabilities
    clients: WorkerClients
    admission: AdmissionSemaphore
    shedder: LoadShedder
    buffers: BufferBudget
    accounts: Accounts
    tenants: TenantRegistry
    replica: Replica | None
    reloader: Reloader
    is_ready: Callable[[], bool]
    settings: LiveSettings
    clock: Clock

    def __call__(self) -> Snapshot:
        settings, pools, now = self.settings.current, self.fleet.pools, self.clock.now()
        return Snapshot(
            time=self.clock.wall(),
            ready=self.is_ready(),
            accounts={model: _account(self.accounts[model], now) for model in (UNKNOWN_MODEL, *pools)},
            pools={model: self._pool(pool, now) for model, pool in pools.items()},
            workers=[self._worker(worker, now) for worker in self.fleet.workers.values()],
            dns=[self._name(entry) for entry in self.membership.entries.values() if entry.dns],
            tenants=list(self.tenants.tenants),
            client_keys=bool(settings.api_keys or settings.tenants),
            max_concurrency=settings.max_concurrency,
            buffered_bytes=self.buffers.held,
            reloads=dict(self.reloader.counts),
            reload_problem=self.reloader.problem,
            cluster=(self.replica.connected, len(self.replica.replicas)) if self.replica else None,
        )

    def _pool(self, pool: ModelPool, now: float) -> PoolSnapshot:
        queue, cap = self.admission.queue(pool), self.settings.current.max_concurrency
        full = not pool.free_workers() or (cap is not None and len(self.admission.holders) >= cap)
        wait = queue.expected_wait(None, now) if full else 0.0
        size = self.shedder.queue_size(pool)
        return PoolSnapshot(len(pool.serving), pool.slots, len(queue.running), queue.depth, size, wait)

    def _worker(self, worker: Worker, now: float) -> WorkerSnapshot:
        config, health, connections = worker.config, worker.health, self.clients[worker].pool
        active, added = len(worker.load.permits) - worker.load.probes, self.membership.was_added(config.url)
        return WorkerSnapshot(
            name=worker.name,
            url=config.url,
            source="dns" if isinstance(config, ResolvedConfig) else "admin" if added else "config",
            state=_phase(worker),
            engine=worker.engine.dialect.name,
            models=list(worker.models),
            slots=worker.capacity.slots,
            usable_slots=worker.capacity.limit,
            active=active,
            busy=health.is_busy(now),
            moving=worker.evicting and active > 0,
            breaker=health.breaker.state(now),
            problem=health.problem or None,
            continues={
                model: self.capabilities.continues(worker, model, CHAT.name) for model in worker.models
            },
            up=health.up,
            share=self.capacity.share(config.url),
            connections={"active": len(connections.active), "idle": connections.idle},
        )

    def _name(self, entry: WorkerConfig) -> NameView:
        addresses = list(self.membership.addresses.get(entry.url, ()))
        problem = self.membership.lookup_problems.get(entry.url)
        return NameView(name=entry.name, url=f"dns+{entry.url}", addresses=addresses, problem=problem)


def _account(account: ModelAccount, now: float) -> AccountSnapshot:
    requests, workload = dict(account.requests), dict(account.workload)
    return AccountSnapshot(
        account.active, account.pending_tokens, requests, workload, account.throughput(now)
    )


def _phase(worker: Worker) -> WorkerPhase:
    if worker.removed:
        return "removed"
    if worker.draining:
        return "draining" if worker.load.permits else "drained"
    if worker.health.up:
        return "up"
    return "down" if worker.health.ever_up or worker.health.problem else "starting"
