"""What the overload, retry, fairness and routing benchmarks share: a fleet, options, tables and plots."""

import argparse
import asyncio
import contextlib
import dataclasses
import random
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from app.cli.client.calls import Client
from app.cli.load.engine import run
from app.cli.load.summary import spread
from app.cli.load.workloads import Shape, distinct
from tests.benchmarks.processes import ROOT, simulators

WORKERS, SLOTS = 2, 16
LATE = 0.25
OURS, THEIRS, MORE = "#0b6e99", "#c8553d", ("#7a7a7a", "#d9a441")


def options(description, seconds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=seconds, help="how long the load lasts")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--images", type=Path, default=ROOT / "docs/images", help="where the plot goes")
    return parser.parse_args()


def fleet():
    return simulators(WORKERS, slots=SLOTS, answer_tokens=1024)


def questions(seed, *, stream=True, scale=1):
    """Prompts of 32 words that share nothing, with answers of 48 to 80 tokens, times `scale`."""
    chance = random.Random(seed)
    for call in distinct(Shape("simulated", prompt_tokens=32, stream=stream), seed=seed):
        yield dataclasses.replace(call, body={**call.body, "max_tokens": chance.randint(48, 80) * scale})


async def capacity(workers, scale=1):
    """Answers a second with every slot kept full and no proxy between: slots over the time of an answer."""

    async def one(worker):
        async with Client(worker.url) as client:
            records = await run(client, questions(0, scale=scale), concurrency=SLOTS, duration=6 * scale)
        full = [record for record in records[SLOTS:] if record.end < records[-1].start]
        per_token = sum(r.duration for r in full) / sum(r.output_tokens for r in full)
        return SLOTS / (per_token * scale * statistics.mean((48, 80)))

    return sum(await asyncio.gather(*map(one, workers)))


def report_lag(records):
    """A starved generator sends a gentler load than it claims to, which flatters everything."""
    lag = spread(record.lag for record in records).p99
    verdict = " That is too late: the machine was busy, so discard these figures." if lag > LATE else ""
    print(f"99% of requests were sent within {lag * 1000:.0f} ms of their planned time.{verdict}\n")


def per_second(times, seconds, step):
    """The middles of bins of `step` seconds, and the rate of events in each."""
    starts = [index * step for index in range(int(seconds / step))]
    return [s + step / 2 for s in starts], [sum(s <= t < s + step for t in times) / step for s in starts]


def table(heads, rows):
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


@contextlib.contextmanager
def plot(path, title, panels):
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle(f"{title} (simulated workers)")
    axes = figure.subplots(1, panels)
    yield axes
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_ylim(bottom=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
