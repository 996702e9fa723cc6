"""`/metrics`, and the instrumentator's standard `http_*` series."""

from collections.abc import Iterable
from http import HTTPMethod
from types import SimpleNamespace
from typing import Any

from fastapi import Depends, FastAPI
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_fastapi_instrumentator import Instrumentator, metrics

from app.accounting.record import Record
from app.protocol.endpoints import ENDPOINTS, STORED_ENDPOINTS
from app.router.lifecycle import Router
from app.telemetry.gauges import Gauges
from app.telemetry.metrics import Metrics

_LAG_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_METHODS = frozenset(method.value for method in HTTPMethod)
_ROUTES = {endpoint.name: (endpoint.method, endpoint.path) for endpoint in (*ENDPOINTS, *STORED_ENDPOINTS)}


class _Snapshot(Collector):
    """The instrumentator renders in a thread. Values are read on the event loop, between two requests'
    steps, so that the books balance at every scrape."""

    def __init__(self) -> None:
        self.families: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self.families


class _HttpSeries:
    def __init__(self, registry: CollectorRegistry) -> None:
        observe = metrics.default(registry=registry)
        assert observe is not None
        self._observe = observe

    def from_middleware(self, info: metrics.Info) -> None:
        if info.method not in _METHODS:
            info.method = "OTHER"
        self._observe(info)

    def started(self, record: Record) -> None:
        pass

    def settled(self, record: Record) -> None:
        """The inference routes are dispatched ahead of the middleware."""
        status = record.http_status or (record.error.status if record.error else 200)
        request: Any = SimpleNamespace(headers={"Content-Length": record.request_bytes})
        response: Any = SimpleNamespace(headers={"Content-Length": record.response_bytes})
        self._observe(
            metrics.Info(request, response, *_ROUTES[record.endpoint], str(status), record.duration)
        )


def expose_metrics(app: FastAPI, router: Router) -> CollectorRegistry:
    """Returns the registry, for collectors of other parts."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    prefix = router.fleet.settings.metrics_prefix
    live, served, snapshot = CollectorRegistry(), CollectorRegistry(), _Snapshot()
    counted, http = Metrics(prefix, live, router.fleet, router.tenants), _HttpSeries(live)
    router.books.observers += (counted, http)
    live.register(Gauges(prefix, router))
    ProcessCollector(registry=live)
    name, text = f"{prefix}_event_loop_lag_seconds", "How long ready work waits for the gateway's one core."
    lag = Histogram(name, text, buckets=_LAG_BUCKETS, registry=live)
    router.watch.on_tick.append(lambda: lag.observe(router.watch.lag))
    served.register(snapshot)

    async def take_snapshot() -> None:
        counted.start_at_zero()
        snapshot.families = list(live.collect())

    instrumentator = Instrumentator(should_group_status_codes=False, registry=served)
    instrumentator.add(http.from_middleware).instrument(app)
    instrumentator.expose(app, tags=["operations"], dependencies=[Depends(take_snapshot)])
    return live
