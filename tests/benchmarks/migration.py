"""Kills one of four simulated workers under 500 live streams, and reports what the clients saw.

python -m tests.benchmarks.migration [--streams N] [--speed TOKENS_PER_SECOND] [--runs N]
"""

import argparse
import asyncio
import json
import math
import sys
from itertools import pairwise
from time import monotonic

import uvloop

from app.cli.client.calls import Call, Client
from app.cli.load.summary import spread
from app.simulator.engine import PREFILL_CHUNK
from tests.benchmarks.processes import gateway, simulator, simulators

WORKERS = 4
RAMP = 2.0  # Seconds over which the streams start.
ANSWER_SECONDS = 10
ALLOWANCE = 0.25
PREFILL_SPEEDS = (0, 20_000)  # The first takes no time, which leaves the gateway's own share.
HEADER = (
    "| Prefill, tokens/s | Live at the kill | Moved | Lost | Damaged | Extra pause: median | p99 | max "
    "| New prefill: alone | between decode steps | Unmoved streams: max |"
)


def question(number, **fields):
    text = f"Question {number}. " + "Tell me about the harbour and its tides. " * 5
    body = {"model": "simulated", "messages": [{"role": "user", "content": text}], **fields}
    return Call(body, headers={"x-request-id": f"stream-{number}"})


def essence(record):
    return record.text, record.finish_reason, record.prompt_tokens, record.completion_tokens


async def unbroken_answers(url, streams):
    async with Client(url) as client:
        return [essence(await client.send(question(number))) for number in range(streams)]


async def stream_through_a_kill(front, workers, streams):
    """Each stream's record and the times of its tokens, the time of the kill, and the prefill until then."""
    times = [[] for _ in range(streams)]

    async def one(number):
        await asyncio.sleep(RAMP * number / streams)
        call = question(number, stream=True, stream_options={"include_usage": True})
        return await client.send(call, listener=lambda *_: times[number].append(monotonic()))

    async with Client(front.url, timeout=10 * ANSWER_SECONDS) as client:
        running = asyncio.gather(*map(one, range(streams)))
        while not (all(times) or running.done()):
            await asyncio.sleep(0.05)
        before = await asyncio.to_thread(prefilled, workers[1:])
        await asyncio.sleep(1)
        killed_at = monotonic()
        workers[0].popen.kill()
        return await running, times, killed_at, before


def prefilled(workers):
    stats = [worker.json("/simulator/stats") for worker in workers]
    return [counts["prompt_tokens"] - counts["cached_tokens"] for counts in stats]


def logged(front, event):
    lines = [json.loads(line) for line in front.log.read_text().splitlines() if line.startswith("{")]
    return [line for line in lines if line.get("event") == event]


def run(options, prefill_speed, expected):
    """One row of the table, and whether it meets the target."""
    flags = {"slots": options.streams, "decode_speed": options.speed, "batch_slowdown": 0}
    flags |= {"prefill_speed": prefill_speed, "answer_tokens": ANSWER_SECONDS * options.speed}
    with simulators(WORKERS, **flags) as workers, gateway(workers) as front:
        front.wait_until(lambda: len(logged(front, "continuation probed")) == 2 * WORKERS)
        records, times, killed_at, before = uvloop.run(stream_through_a_kill(front, workers, options.streams))
        front.wait_until(lambda: len(logged(front, "request")) == options.streams)
        moved = {line["request_id"] for line in logged(front, "request") if "failed_attempts" in line}
        new_tokens = max(now - then for now, then in zip(prefilled(workers[1:]), before, strict=True))

    pauses = {True: [], False: []}
    for number, arrivals in enumerate(times):
        if gaps := [after - earlier for earlier, after in pairwise(arrivals) if after > killed_at]:
            pauses[f"stream-{number}" in moved].append(max(gaps) - 1 / options.speed)
    live = sum(record.end > killed_at for record in records)
    lost = sum(not record.ok for record in records)
    damaged = sum(r.ok and essence(r) != whole for r, whole in zip(records, expected, strict=True))
    if not pauses[True]:
        sys.exit(f"No stream went on after a move; {lost} were lost.")
    pause = spread(pauses[True])
    alone = new_tokens / prefill_speed if prefill_speed else 0
    # The engine prefills one chunk in each step, and each step also decodes its running streams.
    prefill = alone and alone + math.ceil(new_tokens / PREFILL_CHUNK) / options.speed
    seconds = (pause.p50, pause.p99, max(pauses[True]), alone, prefill, max(pauses[False]))
    cells = [f"{prefill_speed:,}" if prefill_speed else "instant", live, len(moved), lost, damaged]
    cells += [f"{1000 * value:.0f} ms" for value in seconds]
    met = live == options.streams and not lost and not damaged and max(pauses[True]) < ALLOWANCE + prefill
    return f"| {' | '.join(map(str, cells))} |", met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--speed", type=int, default=20, help="tokens a second in each stream")
    parser.add_argument("--runs", type=int, default=3, help="for each prefill speed")
    options = parser.parse_args()
    with simulator(decode_speed=0, prefill_speed=0, answer_tokens=ANSWER_SECONDS * options.speed) as instant:
        expected = uvloop.run(unbroken_answers(instant.url, options.streams))
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    misses = 0
    for prefill_speed in PREFILL_SPEEDS:
        for _ in range(options.runs):
            row, met = run(options, prefill_speed, expected)
            print(row, flush=True)
            misses += not met
    if misses:
        sys.exit(f"{misses} of the runs missed the target.")


if __name__ == "__main__":
    main()
