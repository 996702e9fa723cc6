"""Multi-turn chats under one system prompt, by routing policy. About two and a half minutes.

SMG is compared too. Its program is $SMG, or else the one that the cost benchmark installs.
"""

import asyncio
import contextlib
import os
import random
from collections import Counter
from itertools import pairwise

from app.cli.client.calls import CHAT, Call, Client
from app.cli.load.engine import run
from app.cli.load.summary import spread
from app.cli.load.workloads import Shape, distinct, shared_prefix
from tests.benchmarks.cost.proxies import rival_program
from tests.benchmarks.figures import MORE, OURS, THEIRS, options, plot, table
from tests.benchmarks.processes import HOST, free_ports, gateway, process, simulator

POLICIES = ("prefix", "least_load", "round_robin", "SMG cache_aware")
ANSWER_TOKENS = (46, 47, 48, 49)  # One for each worker, so an answer tells who wrote it, behind any router.
RATE, TURNS, THINKING = 3, 6, (0.5, 1.5)
SYSTEM_TOKENS, SHAPE = 2000, Shape("simulated", prompt_tokens=150)


class Chats:
    """Stands in for the load engine's client: each arrival is a whole conversation."""

    def __init__(self, client, seed):
        self.conversations = []
        self._client, self._seeds = client, random.Random(seed)

    async def send(self, call, record):
        seed, turns = self._seeds.getrandbits(32), []
        chance, follow_ups, messages = random.Random(seed), distinct(SHAPE, seed=seed), call.body["messages"]
        self.conversations.append(turns)
        while len(turns) < TURNS:
            turns.append(await self._client.send(Call(SHAPE.body(messages))))
            if not turns[-1].ok:
                raise RuntimeError(f"a turn failed: {turns[-1].error}")
            reply = {"role": "assistant", "content": turns[-1].text}
            messages = [*messages, reply, *next(follow_ups).body["messages"]]
            await asyncio.sleep(chance.uniform(*THINKING))
        return record


async def converse(front, given):
    async with Client(front.url, timeout=60) as client:
        chats = Chats(client, given.seed)
        openings = shared_prefix(SHAPE, prefixes=1, prefix_tokens=SYSTEM_TOKENS, seed=given.seed)
        await run(chats, openings, rate=RATE, duration=given.seconds, seed=given.seed)
    return chats.conversations


@contextlib.contextmanager
def smg(program, workers):
    """On its defaults, except that it stays on loopback and fetches no tokenizer."""
    port, metrics = free_ports(2)
    command = [
        program,
        "launch",
        "--policy",
        "cache_aware",
        "--backend",
        "vllm",
        "--disable-tokenizer-autoload",
    ]
    command += [
        "--host",
        HOST,
        "--port",
        str(port),
        "--prometheus-host",
        HOST,
        "--prometheus-port",
        str(metrics),
    ]
    command += ["--worker-urls", *(worker.url for worker in workers)]
    hello = {"model": "simulated", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    with process(command, port, env={"HF_HUB_OFFLINE": "1"}) as router:
        router.wait_until(lambda: router.request("GET", "/readiness")[0] == 200)
        router.wait_until(lambda: router.json("/readiness")["healthy_workers"] == len(workers))
        router.wait_until(
            lambda: router.request("POST", CHAT, hello, {"content-type": "application/json"})[0] == 200
        )
        yield router


def measure(policy, program, given):
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(simulator(answer_tokens=tokens)) for tokens in ANSWER_TOKENS]
        front = smg(program, workers) if policy.startswith("SMG") else gateway(workers, routing=policy)
        return asyncio.run(converse(stack.enter_context(front), given))


def main():
    given = options(__doc__, seconds=20)
    program = os.environ.get("SMG") or rival_program("smg")
    runs = {policy: measure(policy, program, given) for policy in POLICIES}

    rows = []
    with plot(given.images / "routing.png", "Multi-turn chats under one system prompt", 2) as (waits, shares):
        for place, (policy, colour) in enumerate(zip(POLICIES, (OURS, *MORE, THEIRS), strict=True)):
            turns = [turn for chat in runs[policy] for turn in chat]
            returns = [a.output_tokens == b.output_tokens for chat in runs[policy] for a, b in pairwise(chat)]
            counts = Counter(turn.output_tokens for turn in turns)
            assert counts.keys() <= set(ANSWER_TOKENS), counts
            loads = sorted(
                (counts[tokens] * len(ANSWER_TOKENS) / len(turns) for tokens in ANSWER_TOKENS), reverse=True
            )
            times = [1000 * turn.time_to_first_token for turn in turns]
            first, prefilled = (
                spread(times),
                spread(turn.prompt_tokens - turn.cached_tokens for turn in turns),
            )
            figures = (f"{value:.0f}" for value in (prefilled.mean, first.p50, first.p95))
            rows.append((policy, f"{sum(returns) / len(returns):.1%}", f"{loads[0]:.2f}", *figures))
            waits.ecdf(times, color=colour, label=policy)
            shares.bar([place + (n - 1.5) / 5 for n in range(len(loads))], loads, 0.17, color=colour)
        waits.set(xlabel="Time to first token, ms", ylabel="Share of turns", xscale="log")
        waits.set_xticks((50, 100, 200, 500, 1000), ("50", "100", "200", "500", "1000"))
        waits.minorticks_off()
        waits.legend(frameon=False)
        shares.axhline(1.25, color="grey", linestyle=":")
        shares.set(
            ylabel="Each worker's turns / mean",
            xticks=range(len(POLICIES)),
            xticklabels=[policy.replace(" ", "\n") for policy in POLICIES],
        )
    print(f"{len(runs['prefix'])} conversations of {TURNS} turns.\n")
    heads = ("Policy", "Turns back at their worker", "Busiest worker / mean", "Tokens prefilled per turn")
    table((*heads, "First token, ms: p50", "p95"), rows)


if __name__ == "__main__":
    main()
