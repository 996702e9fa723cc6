"""One inference server. Its load is the set of requests that hold its slots, never a number kept by hand."""

import zlib
from typing import Any
from urllib.parse import urlsplit

from app.settings import WorkerConfig
from app.workers.breaker import Breaker
from app.workers.dialects import DIALECTS, GENERIC

STRIKES_TO_GO_DOWN = 3
BUSY_BACKOFF = 0.5


class Resolved(WorkerConfig):
    """One address of a `dns+` entry."""

    entry_url: str

    @classmethod
    def at(cls, address: str, entry: WorkerConfig) -> "Resolved":
        parts = urlsplit(entry.url)
        host = f"[{address}]" if ":" in address else address
        url = parts._replace(netloc=f"{host}:{parts.port}" if parts.port else host).geturl()
        own = {"url": url, "name": f"{entry.name}@{address}", "dns": False, "entry_url": entry.url}
        values: dict[str, Any] = dict(entry) | own
        return cls.model_construct(**values)


class Worker:
    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.name = config.name
        self.seed = zlib.crc32(config.url.encode())  # The same on every replica.
        self.dialect = DIALECTS[config.engine] if config.engine else GENERIC
        self.models: tuple[str, ...] = config.models
        self.loaded: frozenset[str] | None = None  # None when all of its models always are.
        self.reported_slots: int | None = None
        self.slots = 0

        self.up = False
        self.ever_up = False
        self.strikes = 0  # Failed probes and connects in a row.
        self.refusing = False  # The last attempt to connect failed.
        self.problem = ""  # Why the last probe failed.
        self.breaker = Breaker()
        self.backoff_until = 0.0  # It said "busy" itself.
        self.pressure_until = 0.0  # Its own metrics say that it is full; this is when they go stale.
        self.draining = False
        self.evicting = False  # Its requests are to move as soon as they can.
        self.removed = False
        self.continues: dict[tuple[str, str], bool] = {}  # By model and endpoint, once probed.

        self.holders: set[object] = set()
        self.background = 0  # Holders that are the gateway's own probes.
        self.promised = 0  # Free slots that evicted requests are on their way to. Lasts for one tick.
        self.outstanding = 0  # The holders' workload.
        self.allowed = 0  # The slots that its health permits.
        self.share: int | None = None  # Those that are this replica's, when replicas share them.
        self.limit = 0  # The slots that may be used right now. `Fleet.refresh` keeps it.

    @property
    def config_url(self) -> str:
        """The URL that the operator wrote, whose host is the one for the Host header and for TLS."""
        return self.config.entry_url if isinstance(self.config, Resolved) else self.config.url

    @property
    def serving(self) -> bool:
        return self.up and not self.draining and not self.removed

    @property
    def active(self) -> int:
        return len(self.holders) - self.background

    def is_busy(self, now: float) -> bool:
        """By its own word, or by its own metrics."""
        return now < self.backoff_until or now < self.pressure_until

    def has_loaded(self, model: str) -> bool:
        return model in self.models and (self.loaded is None or model in self.loaded)

    def mark_up(self) -> None:
        if not self.up:  # It may be another process now, with another template.
            self.breaker = Breaker()
            self.continues.clear()
        self.up = self.ever_up = True
        self.strikes, self.refusing, self.problem = 0, False, ""

    def strike(self, problem: str, *, refusing: bool) -> None:
        self.strikes += 1
        self.problem, self.refusing = problem, refusing
        if self.strikes >= STRIKES_TO_GO_DOWN:
            self.up = False
