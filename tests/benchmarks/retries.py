"""Whether OpenAI SDK calls that a burst refuses succeed within the SDK's own retries. About 80 seconds."""

import asyncio
from time import monotonic

import openai

from app.cli.client.record import Outcome
from app.cli.load.engine import run
from app.cli.load.summary import spread
from tests.benchmarks.figures import (
    MORE,
    OURS,
    THEIRS,
    capacity,
    fleet,
    options,
    per_second,
    plot,
    questions,
    table,
)
from tests.benchmarks.processes import gateway

USUAL, BURST = 0.5, 3  # Times capacity.
BEFORE, AFTER = 4, 50  # Seconds of the usual load, which lasts for as long as the retries do.


class Sdk:
    """Stands in for the load engine's client. A record covers a call with all of its retries."""

    def __init__(self, url, *, fixed_hint):
        self.began, self.retries = monotonic(), []
        self._fixed_hint, self._refused = fixed_hint, set()
        http = openai.DefaultAsyncHttpxClient(event_hooks={"response": [self._observe]}, trust_env=False)
        self.client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", http_client=http)

    async def _observe(self, response):
        if response.status_code == 503:
            self._refused.add(response.request.headers["x-request-id"])
            if self._fixed_hint:
                del response.headers["retry-after-ms"]
                response.headers["retry-after"] = "1"

    async def send(self, call, record):
        name = str(id(record))
        try:
            await self.client.chat.completions.create(**call.body, extra_headers={"x-request-id": name})
            record.outcome = Outcome.OK
        except openai.APIError:
            record.outcome = Outcome.HTTP_ERROR
        record.label = "refused" if name in self._refused else ""
        record.duration = monotonic() - record.start
        record.start -= self.began
        return record


async def storm(front, full, given, *, fixed_hint):
    sdk, seed = Sdk(front.url, fixed_hint=fixed_hint), given.seed

    async def phase(number, load, delay, seconds):
        await asyncio.sleep(delay)
        calls = questions(seed + number, stream=False)
        return await run(sdk, calls, rate=load * full, duration=seconds, seed=seed + number)

    async with sdk.client:
        usual, extra = await asyncio.gather(
            phase(0, USUAL, 0, BEFORE + given.seconds + AFTER), phase(1, BURST - USUAL, BEFORE, given.seconds)
        )
    return usual + extra


async def both(ours, theirs, full, given):
    return await asyncio.gather(
        storm(ours, full, given, fixed_hint=False), storm(theirs, full, given, fixed_hint=True)
    )


def main():
    given = options(__doc__, seconds=10)
    with fleet() as first, fleet() as second, gateway(first) as ours, gateway(second) as theirs:
        results = asyncio.run(both(ours, theirs, asyncio.run(capacity(first)), given))
    runs = dict(zip(("Tidegate's hints", "A fixed second"), results, strict=True))

    rows = []
    for name, records in runs.items():
        refused = [record for record in records if record.label]
        saved = [record.duration for record in refused if record.ok]
        times = f"{took.p50:.1f} / {took.max:.1f}" if (took := spread(saved)) else "none"
        share = f"{len(saved)} ({len(saved) / max(1, len(refused)):.1%})"
        rows.append((name, len(records), len(refused), share, times, sum(not r.ok for r in records)))
    table(
        ("Hint", "Calls", "Refused at first", "Of those, succeeded", "After, s (p50 / max)", "Failed"), rows
    )

    title, seconds = (
        f"OpenAI SDK calls through a burst of {BURST} times capacity",
        BEFORE + given.seconds + AFTER,
    )
    with plot(given.images / "retries.png", title, 2) as panels:
        for panel, (name, records) in zip(panels, runs.items(), strict=True):
            for label, colour, times in (
                ("New calls", MORE[0], [r.start for r in records]),
                ("Answered", OURS, [r.end for r in records if r.ok]),
                ("Failed after two retries", THEIRS, [r.end for r in records if not r.ok]),
            ):
                panel.plot(*per_second(times, seconds, 2), color=colour, label=label)
            panel.set(title=name, xlabel="Seconds", ylabel="Calls/s")
        panels[0].legend(frameon=False)


if __name__ == "__main__":
    main()
