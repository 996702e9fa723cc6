"""A run's records as a few figures. Throughput and latencies count whole answers only."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from app.cli.client.record import Outcome, Record


@dataclass(frozen=True, slots=True)
class Spread:
    mean: float
    p50: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True, slots=True)
class Failure:
    """Requests that failed alike but for figures, and what the first of them was told."""

    outcome: Outcome
    status: int | None
    code: str | int | None
    count: int
    error: str
    body: str


@dataclass(frozen=True, slots=True)
class Summary:
    requests: int
    seconds: float  # From the first request's start to the last one's end.
    outcomes: dict[str, int]
    requests_per_second: float
    output_tokens_per_second: float
    prompt_tokens: int
    cached_tokens: int | None  # None if the server does not say.
    output_tokens: int
    output_tokens_estimated: bool
    time_to_first_token: Spread | None
    time_per_token: Spread | None
    longest_gap: Spread | None
    duration: Spread | None
    rejection_duration: Spread | None
    lag: Spread | None
    failures: list[Failure]


def spread(values: Iterable[float | None]) -> Spread | None:
    """Percentiles are by nearest rank, so each is a value that was seen."""
    ordered = sorted(value for value in values if value is not None)
    if not ordered:
        return None
    p50, p95, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 95, 99))
    return Spread(math.fsum(ordered) / len(ordered), p50, p95, p99, ordered[-1])


def summarise(records: Sequence[Record]) -> Summary:
    whole = [record for record in records if record.ok]
    seconds = max(r.end for r in records) - min(r.start for r in records) if records else 0.0
    counts = Counter(record.outcome for record in records)
    output_tokens = sum(record.output_tokens for record in whole)
    cached = [record.cached_tokens for record in whole if record.cached_tokens is not None]
    return Summary(
        requests=len(records),
        seconds=seconds,
        outcomes={outcome.value: counts[outcome] for outcome in Outcome},
        requests_per_second=len(whole) / seconds if seconds else 0.0,
        output_tokens_per_second=output_tokens / seconds if seconds else 0.0,
        prompt_tokens=sum(record.prompt_tokens or 0 for record in whole),
        cached_tokens=sum(cached) if cached else None,
        output_tokens=output_tokens,
        output_tokens_estimated=any(r.completion_tokens is None and r.outputs for r in whole),
        time_to_first_token=spread(record.time_to_first_token for record in whole),
        time_per_token=spread(record.time_per_token for record in whole),
        longest_gap=spread(record.longest_gap for record in whole if record.outputs > 1),
        duration=spread(record.duration for record in whole),
        rejection_duration=spread(r.duration for r in records if r.outcome is Outcome.REJECTED),
        lag=spread(record.lag for record in records),
        failures=_failures(records),
    )


def _failures(records: Sequence[Record]) -> list[Failure]:
    alike: dict[object, list[Record]] = {}
    for record in records:
        if record.outcome not in (Outcome.OK, Outcome.CANCELLED):
            wording = re.sub(r"[\d.]+", "", record.error)
            alike.setdefault((record.outcome, record.status, record.code, wording), []).append(record)
    firsts = [(group[0], len(group)) for group in alike.values()]
    failures = [Failure(r.outcome, r.status, r.code, count, r.error, r.body) for r, count in firsts]
    return sorted(failures, key=lambda failure: -failure.count)
