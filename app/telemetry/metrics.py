"""The series that are counted from records. Gauges are read from live state, in `gauges.py`."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

from app.accounting.record import MIGRATION_TYPES, UNKNOWN_MODEL, Record
from app.errors import FAULT_KINDS, ResourceExhausted, WorkerFault
from app.protocol.endpoints import ENDPOINTS
from app.router.migration import NOT_CONTINUED
from app.tenants.directory import Directory
from app.workers.fleet import Fleet

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_SECONDS_PER_TOKEN = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.04, 0.06, 0.1, 0.25, 0.5, 1, 2.5)
GONE_WORKERS_KEPT = 64  # So that a departed worker's last errors are still scraped.
_ALERTED_ERRORS = ("overload", "unavailable", "upstream", "response_timeout", "internal")


class Metrics:
    def __init__(self, prefix: str, registry: CollectorRegistry, fleet: Fleet, tenants: Directory) -> None:
        # `labels()` takes a lock and builds a key on every call, so each child is looked up once.
        def counter(name: str, text: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"{prefix}_{name}", text, labels, registry=registry).labels)

        def histogram(
            name: str, text: str, buckets: tuple[float, ...] = _SECONDS
        ) -> Callable[..., Histogram]:
            return cache(
                Histogram(f"{prefix}_{name}", text, ["model"], registry=registry, buckets=buckets).labels
            )

        kind = ("model", "endpoint", "request_type")
        self._started = counter("requests_started", "Requests that have begun.", *kind)
        self._ended = counter("requests", "Requests that have ended.", *kind, "status", "error_type")
        self._rejections = counter("model_rejection", "Requests refused for overload.", "model", "endpoint")
        self._cancellations = counter("model_cancellation", "Requests whose client left.", *kind)
        self._migrations = counter("model_migration", "Moves to another worker.", "model", "migration_type")
        self._not_continued = counter(
            "streams_not_continued", "Broken streams that could not be continued.", "model", "reason"
        )
        self._input = counter("input_tokens", "Prompt tokens.", "model")
        self._output = counter("output_tokens", "Generated tokens.", "model")
        name, labels = f"{prefix}_upstream_errors", ("worker", "kind")
        self._faults = Counter(name, "Failed attempts at a worker.", labels, registry=registry)
        self._workers: dict[str, None] = {}  # Those that have series, the longest gone first.
        self._tenant_requests = counter("tenant_requests", "A tenant's ended requests.", "tenant", "outcome")
        self._tenant_tokens = counter("tenant_tokens", "A tenant's tokens.", "tenant", "direction")
        self._tenant_rejections = counter("tenant_rejections", "A tenant's refusals.", "tenant", "error_type")
        self._duration = histogram("request_duration_seconds", "From arrival to the last byte.")
        self._queue_wait = histogram("queue_wait_seconds", "Waiting for a slot, of requests that got one.")
        self._first_token = histogram(
            "time_to_first_token_seconds", "From arrival to a stream's first output."
        )
        self._per_token = histogram(
            "time_per_output_token_seconds", "A stream's mean gap between tokens.", _SECONDS_PER_TOKEN
        )
        self._fleet = fleet
        self._tenants = tenants
        self._zeroed: set[str] = set()

    def start_at_zero(self) -> None:
        """`increase()` cannot see the first tick of a series that was born with it."""
        for model in {UNKNOWN_MODEL, *self._fleet.pools} - self._zeroed:
            self._zeroed.add(model)
            for endpoint in ENDPOINTS:
                self._rejections(model, endpoint.name)
                for request_type in ("stream", "unary") if endpoint.stream else ("unary",):
                    kind = model, endpoint.name, request_type
                    self._started(*kind)
                    self._cancellations(*kind)
                    self._ended(*kind, "success", "")
                    for error_type in _ALERTED_ERRORS:
                        self._ended(*kind, "error", error_type)
            if model != UNKNOWN_MODEL:
                for migration_type in MIGRATION_TYPES:
                    self._migrations(model, migration_type)
                for reason in NOT_CONTINUED:
                    self._not_continued(model, reason)
                self._input(model)
                self._output(model)
        self._note_workers()
        for tenant in self._tenants.tenants:
            for error_type in ("overload", "rate_limited"):
                self._tenant_rejections(tenant, error_type)

    def started(self, record: Record) -> None:
        self._started(record.model, record.endpoint, record.request_type).inc()

    def settled(self, record: Record) -> None:
        model, error, outcome = record.model, record.error, record.outcome
        kind = model, record.endpoint, record.request_type
        self._ended(*kind, *(("error", error.error_type) if error else ("success", ""))).inc()
        if isinstance(error, ResourceExhausted):
            self._rejections(model, record.endpoint).inc()
        elif outcome == "cancelled":
            self._cancellations(*kind).inc()
        for attempt in record.attempts:
            if attempt.moved:
                self._migrations(model, attempt.moved).inc()
            if isinstance(attempt.error, WorkerFault):
                if attempt.worker not in self._workers:
                    self._note_workers(attempt.worker)
                self._faults.labels(attempt.worker, attempt.error.kind).inc()
        if record.not_continued:
            self._not_continued(model, record.not_continued).inc()
        self._time(record)
        if tenant := record.tenant:
            self._tenant_requests(tenant, outcome).inc()
            if error and outcome == "rejected":
                self._tenant_rejections(tenant, error.error_type).inc()
            if record.input_tokens or record.output_tokens:
                self._input(model).inc(record.input_tokens)
                self._output(model).inc(record.output_tokens)
                self._tenant_tokens(tenant, "input").inc(record.input_tokens)
                self._tenant_tokens(tenant, "output").inc(record.output_tokens)

    def _note_workers(self, *also: str) -> None:
        """Series must not pile up as pods come and go."""
        present = dict.fromkeys([*also, *(worker.name for worker in self._fleet.workers.values())])
        for name in present.keys() - self._workers.keys():
            for fault in FAULT_KINDS:
                self._faults.labels(name, fault)
        gone = [name for name in self._workers if name not in present]
        for name in gone[:-GONE_WORKERS_KEPT]:
            for fault in FAULT_KINDS:
                self._faults.remove(name, fault)
        self._workers = dict.fromkeys(gone[-GONE_WORKERS_KEPT:]) | present

    def _time(self, record: Record) -> None:
        self._duration(record.model).observe(record.duration)
        if record.queue_wait is not None:
            self._queue_wait(record.model).observe(record.queue_wait)
        first, last = record.first_output, record.last_output
        if first is not None and last is not None:
            self._first_token(record.model).observe(first - record.began)
            if record.output_tokens > 1:
                self._per_token(record.model).observe((last - first) / (record.output_tokens - 1))
