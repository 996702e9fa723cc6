"""The CPU cost of queue and routing decisions as the queue, fleet and prompt grow. About 15 seconds.

The real admission code runs on a virtual clock, with no sockets. Each figure is a median.
"""

import contextlib
import random
import statistics
from collections import deque
from time import perf_counter

from app.errors import ResourceExhausted
from tests.benchmarks.figures import table
from tests.harness.virtual import Site, affinity

ROUNDS = 1000


class Stopwatch(list):
    @contextlib.contextmanager
    def lap(self):
        began = perf_counter()
        yield
        self.append(perf_counter() - began)

    def __str__(self):
        return f"{statistics.median(self) * 1e6:.0f}"


def queue_costs(waiting, tenants):
    site, chance = Site(4, 16, queue_size=waiting, queue_timeout=1e6, queue_target=1e6), random.Random(0)
    site.teach(1)
    join, serve, leave, overflow = (Stopwatch() for _ in range(4))
    for number in range(waiting + 64):
        site.acquire(f"tenant-{number % tenants}", output=chance.randint(50, 500))
    for _ in range(ROUNDS):
        site.now += 0.01
        tenant, oldest = f"tenant-{chance.randrange(tenants)}", next(iter(site.queue().running))
        with serve.lap():
            site.finish(oldest)
        with join.lap():
            permit = site.acquire(tenant, output=chance.randint(50, 500))
        with leave.lap():
            site.admission.release(permit, served=False)
        site.acquire(tenant, output=chance.randint(50, 500))
        with overflow.lap(), contextlib.suppress(ResourceExhausted):
            site.acquire(f"tenant-{chance.randrange(tenants)}")
        assert len(site.queue().waiting) == waiting
    return f"{waiting:,}", f"{tenants:,}", join, serve, leave, overflow


def routing_cost(policy, workers, prompt_bytes, rounds=ROUNDS):
    """Half of the slots are in use, by conversations of four turns under one system prompt."""
    site, chance, watch = Site(workers, 8, routing=policy), random.Random(0), Stopwatch()
    system = {"role": "system", "content": chance.randbytes(prompt_bytes // 2).hex()}
    running, chats = deque(site.acquire() for _ in range(workers * 4)), [[system] for _ in range(rounds // 4)]
    for turn in range(rounds):
        chat = chats[turn % len(chats)]
        chat.append({"role": "user", "content": chance.randbytes(100).hex()})
        ties = affinity(chat)
        with watch.lap():
            running.append(site.acquire(affinity=ties))
        site.finish(running.popleft())
        chat.append({"role": "assistant", "content": chance.randbytes(100).hex()})
    return watch


def main():
    rows = [queue_costs(*size) for size in ((100, 10), (1000, 100), (10_000, 1000))]
    table(("Waiting", "Tenants", "Join, µs", "Hand over a slot", "Leave", "Refuse or push out"), rows)
    policies = ("prefix", "least_load", "round_robin")
    rows = [
        (workers, "4 kB", *(routing_cost(p, workers, 4000) for p in policies)) for workers in (4, 50, 500)
    ]
    for name, size in (("100 kB", 10**5), ("1 MB", 10**6), ("10 MB", 10**7)):
        rows.append((500, name, *(routing_cost(policy, 500, size, rounds=24) for policy in policies)))
    table(("Workers", "Prompt", "`prefix`, µs", "`least_load`", "`round_robin`"), rows)


if __name__ == "__main__":
    main()
