"""The series about the process itself: draining, reloads and look-ups."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.workers.roster import Roster


class Reloads:
    def __init__(self) -> None:
        self.counts = {"success": 0, "error": 0}
        self.problem: str | None = None  # Why the last one was refused.

    def note(self, problem: str | None) -> None:
        self.problem = problem
        self.counts["success" if problem is None else "error"] += 1


class RuntimeSeries(Collector):
    def __init__(self, roster: Roster, reloads: Reloads, is_ready: Callable[[], bool]) -> None:
        self._roster = roster
        self._reloads = reloads
        self._is_ready = is_ready

    def collect(self) -> Iterator[Metric]:
        prefix, reloads = self._roster.configured.metrics_prefix, self._reloads
        yield GaugeMetricFamily(f"{prefix}_draining", "1 once shutdown has begun.", not self._is_ready())
        text = "0 while the settings on disk are refused and older ones are in force."
        yield GaugeMetricFamily(f"{prefix}_config_last_reload_successful", text, reloads.problem is None)
        counted = CounterMetricFamily(f"{prefix}_config_reloads", "Reloads of settings.", labels=["status"])
        for status, count in reloads.counts.items():
            counted.add_metric([status], count)
        yield counted
        text = "1 while look-ups of a dns+ entry fail and its last good addresses are used."
        failing = GaugeMetricFamily(f"{prefix}_dns_lookup_failing", text, labels=["name"])
        entries = [entry for entry in self._roster.entries.values() if entry.dns]
        for name in dict.fromkeys(entry.name for entry in entries):
            failed = any(e.name == name and e.url in self._roster.lookup_problems for e in entries)
            failing.add_metric([name], failed)
        yield failing
