"""Answers in time under overload, beside a plain round-robin proxy. About two and a half minutes."""

import asyncio
from time import monotonic

from app.cli.client.calls import Client
from app.cli.client.record import Outcome
from app.cli.load.engine import run
from app.cli.load.summary import spread
from tests.benchmarks.baseline import round_robin_proxy
from tests.benchmarks.figures import (
    OURS,
    THEIRS,
    capacity,
    fleet,
    options,
    per_second,
    plot,
    questions,
    report_lag,
    table,
)
from tests.benchmarks.processes import gateway

LOADS = (1, 2, 5, 10)
TARGET = 8.0  # Seconds for a whole answer. A client leaves after that.
WARM_UP = 5.0


async def offer(fronts, rate, seconds, seed):
    """The same arrivals to each front at once. Times in the records count from the start."""
    began = monotonic()

    async def one(front):
        async with Client(front.url, timeout=TARGET) as client:
            records = await run(client, questions(seed), rate=rate, duration=seconds, seed=seed)
        for record in records:
            record.start -= began
        return records

    return await asyncio.gather(*map(one, fronts))


def in_time(records):
    return [record.end for record in records if record.ok and record.duration <= TARGET]


def main():
    given = options(__doc__, seconds=25)
    with fleet() as our_workers, fleet() as their_workers, round_robin_proxy(their_workers) as proxy:
        full, runs = asyncio.run(capacity(our_workers)), {}
        for load in LOADS:
            with gateway(our_workers) as front:
                runs[load] = asyncio.run(offer((front, proxy), load * full, given.seconds, given.seed + load))

    def rate(records):
        return sum(WARM_UP <= end < given.seconds for end in in_time(records)) / (given.seconds - WARM_UP)

    peak = max(full, *(rate(records) for pair in runs.values() for records in pair))
    rows = []
    for load, (ours, theirs) in runs.items():
        answers = spread(record.duration for record in ours if record.ok)
        refusals = spread(1000 * record.duration for record in ours if record.outcome is Outcome.REJECTED)
        lost = sum(record.outcome not in (Outcome.OK, Outcome.REJECTED) for record in ours)
        rates = [f"{rate(records):.1f} ({rate(records) / peak:.0%})" for records in (ours, theirs)]
        refusal = f"{refusals.p50:.1f} / {refusals.p99:.1f}" if refusals else "none"
        rows.append((f"{load}x", *rates, f"{answers.p50:.1f} / {answers.p99:.1f}", refusal, lost))
    print(f"Capacity is {full:.1f} answers/s, and the peak rate {peak:.1f}.\n")
    heads = (
        "Load",
        "Tidegate: in time, /s (of peak)",
        "Round-robin proxy",
        "Tidegate's answers, s (p50 / p99)",
    )
    table((*heads, "Its rejections, ms (p50 / p99)", "Its late or failed"), rows)

    report_lag(record for pair in runs.values() for records in pair for record in records)

    with plot(given.images / "overload.png", f"Answers finished within {TARGET:g} s", 2) as (
        by_load,
        by_time,
    ):
        for side, (name, colour) in enumerate((("Tidegate", OURS), ("Round-robin proxy", THEIRS))):
            by_load.plot(LOADS, [rate(runs[load][side]) for load in LOADS], "o-", color=colour, label=name)
            by_time.plot(*per_second(in_time(runs[5][side]), given.seconds, 2.5), color=colour)
        by_load.axhline(peak, color="grey", linestyle=":", label="Peak rate")
        by_load.set(xlabel="Offered load, times capacity", ylabel="Answers/s", xticks=LOADS)
        by_load.legend(frameon=False)
        by_time.set(xlabel="Seconds into the run at 5 times capacity", ylabel="Answers/s")


if __name__ == "__main__":
    main()
