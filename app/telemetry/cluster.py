"""The series of a replica that shares slots through Redis."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.workers.fleet import Fleet

if TYPE_CHECKING:  # It needs the `redis` extra.
    from app.cluster.member import Member


class ClusterGauges(Collector):
    def __init__(self, member: "Member", fleet: Fleet) -> None:
        self._member = member
        self._fleet = fleet
        self._prefix = fleet.settings.metrics_prefix

    def collect(self) -> Iterator[Metric]:
        prefix, member = self._prefix, self._member
        yield GaugeMetricFamily(
            f"{prefix}_cluster_connected", "1 while Redis answers.", float(member.connected)
        )
        yield GaugeMetricFamily(f"{prefix}_cluster_replicas", "Replicas, as last seen.", len(member.replicas))
        shares = GaugeMetricFamily(
            f"{prefix}_worker_share", "This replica's slots of a worker.", labels=["worker"]
        )
        for worker in self._fleet.workers.values():
            shares.add_metric([worker.name], worker.share or 0)
        yield shares
