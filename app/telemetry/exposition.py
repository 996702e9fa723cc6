"""`/metrics`, served by the instrumentator."""

from collections.abc import Iterable

from fastapi import Depends, FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_fastapi_instrumentator import Instrumentator

from app.router.lifecycle import Router
from app.telemetry.gauges import Gauges
from app.telemetry.http_series import HttpSeries
from app.telemetry.metrics import Metrics
from app.telemetry.series import Histogram

_LAG_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class _Snapshot(Collector):
    """The instrumentator renders in a thread. Values are read on the event loop, between two requests'
    steps, so that the books balance at every scrape."""

    def __init__(self) -> None:
        self.families: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self.families


def expose_metrics(app: FastAPI, router: Router) -> CollectorRegistry:
    """Returns the registry, for collectors of other parts."""
    prefix = router.fleet.settings.metrics_prefix
    live, served, snapshot = CollectorRegistry(), CollectorRegistry(), _Snapshot()
    counted, http = Metrics(prefix, live, router.fleet, router.tenants), HttpSeries(live)
    router.books.observers += (counted, http)
    live.register(Gauges(prefix, router))
    ProcessCollector(registry=live)
    name, text = f"{prefix}_event_loop_lag_seconds", "How long ready work waits for the gateway's one core."
    lag = Histogram(live, name, text, (), _LAG_BUCKETS)
    router.watch.on_tick.append(lambda: lag.observe((), router.watch.lag))
    served.register(snapshot)

    async def take_snapshot() -> None:
        counted.start_at_zero()
        snapshot.families = list(live.collect())

    instrumentator = Instrumentator(should_group_status_codes=False, registry=served)
    instrumentator.add(http.from_middleware).instrument(app)
    instrumentator.expose(app, tags=["operations"], dependencies=[Depends(take_snapshot)])
    return live
