"""The registry: which workers there are, which models they serve, and how many slots each may use now."""

import time
from collections.abc import Callable, Iterable
from time import monotonic

from app.errors import InvalidRequest, ModelNotFound, NoWorkerAvailable
from app.settings import Settings, WorkerConfig
from app.workers.worker import Worker


class Pool:
    """The workers of one model. It outlives them: a model once seen is unavailable, not unknown."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.created = int(time.time())
        self.workers: list[Worker] = []
        self.serving: list[Worker] = []
        self.slots = 0
        self.overloaded = False  # Every serving worker's own metrics say that it is full.


class Fleet:
    def __init__(self, settings: Settings, clock: Callable[[], float] = monotonic) -> None:
        self.settings = settings
        self.workers: dict[str, Worker] = {}  # By URL. A removed one stays until its last request ends.
        self.pools: dict[str, Pool] = {}
        self.listeners: list[Callable[[], None]] = []
        self.awaits_addresses = False  # A `dns+` entry has yet to give any.
        self._clock = clock
        self._shape: object = None

    def set_members(self, configs: Iterable[WorkerConfig]) -> None:
        wanted = {config.url: config for config in configs}
        for url, config in wanted.items():
            if url not in self.workers:
                self.workers[url] = Worker(config)
            worker = self.workers[url]
            worker.config = worker.config if worker.config == config else config
            if worker.removed and not worker.draining:  # It is back, so its requests may stay.
                worker.evicting = False
            worker.models = config.models or worker.models
        for url, worker in self.workers.items():
            worker.removed = url not in wanted
        self._name_workers()
        self.refresh()

    def _name_workers(self) -> None:
        """A name is a metric's label, so no two may share one. A worker that is leaving gives way."""
        taken: set[str] = set()
        for worker in sorted(self.workers.values(), key=lambda worker: worker.removed):
            name, copies = worker.config.name, 1
            while name in taken:
                copies += 1
                name = f"{worker.config.name}~{copies}"
            worker.name = name
            taken.add(name)

    def resolve(self, name: str | None) -> Pool:
        """The pool that a request's `model` means."""
        if name is None:
            served = [pool for pool in self.pools.values() if pool.workers]
            if len(served) == 1:
                return served[0]
            if served:
                raise InvalidRequest("Several models are served, so `model` is required.", param="model")
        elif pool := self.pool_named(self.settings.aliases.get(name, name)):
            return pool
        if name is None or self.starting:
            raise NoWorkerAvailable(
                "No worker that is up serves this model, but not every worker has started."
            )
        raise model_not_found(name)

    def pool_named(self, model: str) -> Pool | None:
        return self.pools.get(model) or self.pools.get(f"{model}:latest")  # As Ollama lists `model`.

    @property
    def starting(self) -> bool:
        """Some worker has yet to say which models it serves."""
        unseen = any(not w.ever_up and not w.removed and not w.models for w in self.workers.values())
        return unseen or self.awaits_addresses

    def continues(self, worker: Worker, model: str, endpoint: str) -> bool | None:
        """Whether the worker may be given half an answer to finish. None until a probe has told."""
        mode = worker.config.continuation or self.settings.continuation
        if mode != "auto":
            return mode == "on"
        verdict = worker.continues.get((model, endpoint))
        return False if verdict is None and not worker.has_loaded(model) else verdict

    def refresh(self) -> None:
        """Bring pools and limits in line with the workers' state and the time, and tell the listeners."""
        now = self._clock()
        for url in [url for url, worker in self.workers.items() if worker.removed and not worker.holders]:
            del self.workers[url]
        workers = list(self.workers.values())
        for worker in workers:
            chosen = worker.config.slots or self.settings.worker_concurrency
            worker.slots = chosen or worker.reported_slots or worker.dialect.slots
        shape = [(w, w.models, w.slots, w.serving, w.removed) for w in workers]
        if shape != self._shape:
            self._shape = shape
            self._regroup(workers)
        for worker in workers:
            allowed = worker.allowed = self._allowed(worker, now)
            worker.limit = allowed if worker.share is None else min(allowed, worker.share)
            worker.promised = 0
        for pool in self.pools.values():
            pool.overloaded = bool(pool.serving) and all(now < w.pressure_until for w in pool.serving)
        for listener in self.listeners:
            listener()

    def _regroup(self, workers: list[Worker]) -> None:
        for pool in self.pools.values():
            pool.workers = []
        for worker in workers:
            for model in () if worker.removed else worker.models:
                if model not in self.pools:
                    self.pools[model] = Pool(model)
                self.pools[model].workers.append(worker)
        for pool in self.pools.values():
            pool.serving = [worker for worker in pool.workers if worker.serving]
            pool.slots = sum(worker.slots for worker in pool.serving)

    def _allowed(self, worker: Worker, now: float) -> int:
        if not worker.serving or worker.is_busy(now):
            return 0
        allowed = worker.breaker.allows(worker.slots, now)
        return allowed if allowed == worker.slots or self._has_stand_ins(worker, now) else worker.slots

    def _has_stand_ins(self, worker: Worker, now: float) -> bool:
        """A breaker only steers requests to better workers. With none, a doubtful one beats no worker."""
        return all(
            any(
                other is not worker and other.breaker.state(now) == "closed"
                for other in self.pools[model].serving
            )
            for model in worker.models
        )


def model_not_found(name: str) -> ModelNotFound:
    return ModelNotFound(
        f"The model {name[:200]!r} does not exist. GET /v1/models lists them.", param="model"
    )
