"""Whether OpenAI SDK calls that a burst refuses succeed within the SDK's own retries. About 80 seconds."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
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
    report_lag,
    table,
)
from tests.benchmarks.processes import gateway

USUAL, BURST = 0.5, 3  # Times capacity.
SCALE = 2  # Longer answers, so fewer calls: each costs the SDK several milliseconds.
BEFORE, AFTER = 4, 48  # Seconds of the usual load, which lasts for as long as the retries do.


class Sdk:
    """Stands in for the load engine's client. A record covers a call with all of its retries."""

    def __init__(self, url, *, fixed_hint):
        self.began, self.retries = monotonic(), []
        self._fixed_hint, self._refused = fixed_hint, set()
        # Kept connections make the SDK's pool too slow to send the burst on time.
        limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=0)
        hooks = {"response": [self._observe]}
        http = openai.DefaultAsyncHttpxClient(event_hooks=hooks, limits=limits, trust_env=False)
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


async def storm(url, full, given, *, fixed_hint):
    sdk, seed = Sdk(url, fixed_hint=fixed_hint), given.seed

    async def phase(number, load, delay, seconds):
        await asyncio.sleep(delay)
        calls = questions(seed + number, stream=False, scale=SCALE)
        return await run(sdk, calls, rate=load * full, duration=seconds, seed=seed + number)

    async with sdk.client:
        # The SDK loads much of itself on its first call.
        await sdk.client.chat.completions.create(**next(questions(0, stream=False)).body | {"max_tokens": 1})
        sdk.began = monotonic()
        usual, extra = await asyncio.gather(
            phase(0, USUAL, 0, BEFORE + given.seconds + AFTER), phase(1, BURST - USUAL, BEFORE, given.seconds)
        )
    return usual + extra


def in_its_own_loop(url, full, given, fixed_hint):
    return asyncio.run(storm(url, full, given, fixed_hint=fixed_hint))


def main():
    given = options(__doc__, seconds=10)
    with fleet() as first, fleet() as second, gateway(first) as ours, gateway(second) as theirs:
        full = asyncio.run(capacity(first, SCALE))
        with ProcessPoolExecutor(2) as clients:
            results = list(
                clients.map(in_its_own_loop, (ours.url, theirs.url), [full] * 2, [given] * 2, (False, True))
            )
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

    report_lag(record for records in results for record in records)

    title, seconds = (
        f"OpenAI SDK calls through a burst of {BURST} times capacity",
        BEFORE + given.seconds + AFTER,
    )
    with plot(given.images / "retries.png", title, 2) as panels:
        panels[1].sharey(panels[0])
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
