"""The share of tokens that a flooding tenant leaves its busy neighbour. About 70 seconds."""

import asyncio
import contextlib
from time import monotonic
from typing import NamedTuple

from app.cli.client.calls import Client
from app.cli.load.engine import run
from tests.benchmarks.baseline import round_robin_proxy
from tests.benchmarks.figures import (
    OURS,
    THEIRS,
    capacity,
    fleet,
    options,
    plot,
    questions,
    report_lag,
    table,
)
from tests.benchmarks.processes import gateway

NEIGHBOUR, FLOOD = 1, 10  # Requests, in multiples of capacity.
WARM_UP, TIME_LIMIT = 5, 15


class Case(NamedTuple):
    name: str
    weight: int | None = 1  # The neighbour's. None for the proxy, which knows no tenants.
    flood_scale: int = 1


CASES = (
    (Case("Round-robin proxy", weight=None), Case("Tidegate, equal weights")),
    (Case("Tidegate, the flood's answers twice as long", flood_scale=2), Case("Tidegate, weights 3 to 1", 3)),
)


def front_for(case, workers):
    if case.weight is None:
        return round_robin_proxy(workers)
    tenants = [
        {"name": "neighbour", "key": "neighbour", "weight": case.weight},
        {"name": "flood", "key": "flood"},
    ]
    return gateway(workers, tenants=tenants)


async def contest(case, front, full, given):
    """Each tenant's records, whose times count from the start."""
    began = monotonic()

    async def tenant(key, load, scale, seed):
        records = []
        async with Client(front.url, key, timeout=TIME_LIMIT) as client:
            calls = questions(seed, stream=False, scale=scale)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(given.seconds):
                    await run(client, calls, rate=load * full, seed=seed, on_record=records.append)
        for record in records:
            record.start -= began
        return records

    return await asyncio.gather(
        tenant("neighbour", NEIGHBOUR, 1, given.seed),
        tenant("flood", FLOOD, case.flood_scale, given.seed + 1),
    )


async def side_by_side(pair, fronts, full, given):
    runs = (contest(case, front, full, given) for case, front in zip(pair, fronts, strict=True))
    return dict(zip(pair, await asyncio.gather(*runs), strict=True))


def tokens(records, since, until):
    return sum(r.prompt_tokens + r.output_tokens for r in records if r.ok and since <= r.end <= until)


def main():
    given, runs = options(__doc__, seconds=25), {}
    with fleet() as first, fleet() as second:
        full = asyncio.run(capacity(first))
        for pair in CASES:
            with front_for(pair[0], first) as one, front_for(pair[1], second) as other:
                runs |= asyncio.run(side_by_side(pair, (one, other), full, given))

    rows = []
    for case, tenants in runs.items():
        neighbour, flood = (tokens(records, WARM_UP, given.seconds) for records in tenants)
        rows.append((case.name, f"{neighbour:,}", f"{flood:,}", f"{neighbour / (neighbour + flood):.1%}"))
    table(("Front", "Neighbour's tokens", "Flood's tokens", "Neighbour's share"), rows)

    report_lag(record for tenants in runs.values() for records in tenants for record in records)

    with plot(given.images / "fairness.png", "A flood of ten times the neighbour's requests", 2) as panels:
        panels[1].sharey(panels[0])
        seconds = range(int(given.seconds) + 1)
        for panel, case in zip(panels, CASES[0], strict=True):
            for records, name, style in zip(
                runs[case], ("Neighbour", "Flood"), ((OURS, "-"), (THEIRS, "--")), strict=True
            ):
                served = [tokens(records, 0, second) for second in seconds]
                panel.plot(seconds, served, color=style[0], linestyle=style[1], label=name)
            panel.set(title=case.name, xlabel="Seconds", ylabel="Tokens served so far")
        panels[0].legend(frameon=False)


if __name__ == "__main__":
    main()
