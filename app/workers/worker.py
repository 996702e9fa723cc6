"""One inference server, in parts. Anyone may read a part, and only the writer that it names changes it."""

import asyncio
import zlib
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from app.settings.entries import WorkerConfig
from app.workers.breaker import CircuitBreaker
from app.workers.dialects import DIALECTS, GENERIC, Dialect


class ResolvedConfig(WorkerConfig):
    """One address of a `dns+` entry."""

    entry_url: str

    @classmethod
    def at(cls, address: str, entry: WorkerConfig) -> "ResolvedConfig":
        parts = urlsplit(entry.url)
        host = f"[{address}]" if ":" in address else address
        url = parts._replace(netloc=f"{host}:{parts.port}" if parts.port else host).geturl()
        own = {"url": url, "name": f"{entry.name}@{address}", "dns": False, "entry_url": entry.url}
        values: dict[str, Any] = dict(entry) | own
        return cls.model_construct(**values)


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """What the last good probe found. `HealthTracker` replaces it."""

    dialect: Dialect
    owner: str | None = None
    models: tuple[str, ...] = ()
    slots: int | None = None
    loaded: frozenset[str] | None = None  # None when all of its models always are.


@dataclass(slots=True)
class Health:
    """Written by `HealthTracker`."""

    up: bool = False
    generation: int = 0  # Grows each time that it may be a new process. 0 until it has been up.
    strikes: int = 0  # Failed probes and connects in a row.
    refusing: bool = False  # The last attempt to connect was refused.
    problem: str = ""  # Why the last probe failed.
    breaker: CircuitBreaker = field(default_factory=CircuitBreaker)
    backoff_until: float = 0.0  # It said "busy" itself.
    pressure_until: float = 0.0  # Its own metrics say that it is full; this is when they go stale.
    probe_wanted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def ever_up(self) -> bool:
        return self.generation > 0

    @property
    def probed(self) -> bool:
        return self.ever_up or bool(self.problem)

    def is_busy(self, now: float) -> bool:
        return now < self.backoff_until or now < self.pressure_until


@dataclass(frozen=True, slots=True)
class Capacity:
    """`CapacityPlanner` replaces it."""

    slots: int = 0  # Requests that it may have at once, from all replicas together.
    allowed: int = 0  # Of those, what its health permits.
    limit: int = 0  # Of those, what this replica may use now.


@dataclass(slots=True)
class Load:
    """Written by `AdmissionSemaphore`. It is the set of permits, never a number kept by hand."""

    permits: set[object] = field(default_factory=set)
    probes: int = 0  # Permits that are the gateway's own.
    tokens: int = 0  # The permits' workload.
    reserved: int = 0  # Free slots that evicted requests are on their way to. Lasts for one tick.


class Worker:
    """`Fleet` writes its config, its name and whether it is leaving."""

    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.name = config.name
        self.seed = zlib.crc32(config.url.encode())  # The same on every replica.
        self.draining = False
        self.evicting = False  # Its requests are to move as soon as they can.
        self.removed = False
        self.engine = EngineInfo(DIALECTS[config.engine] if config.engine else GENERIC)
        self.health = Health()
        self.capacity = Capacity()
        self.load = Load()

    @property
    def models(self) -> tuple[str, ...]:
        return self.config.models or self.engine.models

    @property
    def config_url(self) -> str:
        """The URL that the operator wrote, whose host is the one for the Host header and for TLS."""
        return self.config.entry_url if type(self.config) is ResolvedConfig else self.config.url

    @property
    def serving(self) -> bool:
        return self.health.up and not self.draining and not self.removed

    def has_loaded(self, model: str) -> bool:
        return model in self.models and (self.engine.loaded is None or model in self.engine.loaded)
