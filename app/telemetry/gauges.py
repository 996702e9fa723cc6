"""The series that are read from live state at each scrape, and so cannot drift from it."""

from collections.abc import Iterable, Iterator
from time import monotonic

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.accounting.record import UNKNOWN_MODEL
from app.router.lifecycle import Router

Rows = Iterable[tuple[tuple[str, ...], float]]


class Gauges(Collector):
    def __init__(self, prefix: str, router: Router) -> None:
        self._prefix = prefix
        self._router = router

    def collect(self) -> Iterator[Metric]:
        yield from self._models()
        yield from self._workers()
        held = self._router.buffers.held
        yield self._gauge("buffered_bytes", "Request bodies held in memory.", (), [((), held)])

    def _models(self) -> Iterator[Metric]:
        router, label = self._router, ("model",)
        pools = router.fleet.pools
        accounts = {model: router.books.accounts[model] for model in (UNKNOWN_MODEL, *pools)}
        rows: Rows = [((model,), account.active) for model, account in accounts.items()]
        yield self._gauge("active_requests", "Requests started and not ended, queued ones too.", label, rows)
        rows = [((model,), router.admission.room(pool).depth) for model, pool in pools.items()]
        yield self._gauge("queue_depth", "Requests waiting for a slot.", label, rows)
        rows = [((model,), account.pending_tokens) for model, account in accounts.items()]
        yield self._gauge("workload_pending_tokens", "Estimated tokens of the active requests.", label, rows)
        name, text = f"{self._prefix}_workload_tokens", "Estimated tokens of the ended requests."
        ended = CounterMetricFamily(name, text, labels=("model", "outcome"))
        for model, account in accounts.items():
            for outcome, tokens in account.workload.items():
                ended.add_metric((model, outcome), tokens)
        yield ended

    def _workers(self) -> Iterator[Metric]:
        links, label, now = self._router.monitor.links, ("worker",), monotonic()
        workers = self._router.fleet.workers.values()
        rows: Rows = [((w.name,), w.up) for w in workers]
        yield self._gauge("worker_up", "1 while the worker passes its probes.", label, rows)
        rows = [((w.name,), w.slots) for w in workers]
        yield self._gauge("worker_slots", "Requests that the worker may have at once.", label, rows)
        rows = [((w.name,), w.active) for w in workers]
        yield self._gauge("worker_active_requests", "Requests that hold its slots.", label, rows)
        rows = [((w.name,), w.breaker.state(now) != "closed") for w in workers]
        yield self._gauge("worker_breaker_open", "1 while it is out for failing real requests.", label, rows)
        rows = [((w.name,), w.is_busy(now)) for w in workers]
        yield self._gauge(
            "worker_busy", "1 while it gets nothing new because it says it is full.", label, rows
        )
        rows = [
            ((worker.name, state), count)
            for worker, link in links.items()
            for state, count in (("active", len(link.pool.active)), ("idle", link.pool.idle))
        ]
        yield self._gauge("worker_connections", "Connections to the worker.", ("worker", "state"), rows)

    def _gauge(self, name: str, text: str, labels: tuple[str, ...], rows: Rows) -> Metric:
        family = GaugeMetricFamily(f"{self._prefix}_{name}", text, labels=labels)
        for values, figure in rows:
            family.add_metric(values, float(figure))
        return family
