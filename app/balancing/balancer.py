"""Chooses among the workers that have a free slot.

`prefix` follows the cache, within bounds on load. A conversation has a lot to lose by moving, so it
stays unless its worker is clearly hot. A prefix that many share is cheap to copy, so it spreads as
soon as its workers have more than their share, of the requests in flight or of the recent ones.
"""

import random
from collections import Counter, defaultdict, deque
from typing import NamedTuple
from zlib import crc32

from app.balancing.fingerprints import fingerprints
from app.balancing.memory import Memory, Trail
from app.workers.fleet import Pool
from app.workers.worker import Worker

SAMPLE = 16  # In a larger fleet, only so many workers are compared.
RECENT_PER_WORKER = 64


class Bound(NamedTuple):
    """A worker may have this multiple of its share, plus this many requests."""

    times: float
    plus: int


CONVERSATION_IN_FLIGHT = Bound(1.5, 6)
SHARED_IN_FLIGHT = Bound(1.25, 2)
SHARED_RECENT = Bound(1.05, 3)


class Affinity(NamedTuple):
    """What ties a request to earlier ones."""

    pieces: list[memoryview]
    session: bytes | None = None


class _History:
    """Where one model's latest requests went."""

    def __init__(self) -> None:
        self.counts: Counter[Worker] = Counter()
        self.turns = 0
        self.last_turn: dict[Worker, int] = {}
        self._order: deque[Worker] = deque()

    def note(self, worker: Worker, workers: int) -> None:
        self.turns += 1
        self.last_turn[worker] = self.turns
        self.counts[worker] += 1
        self._order.append(worker)
        while len(self._order) > RECENT_PER_WORKER * workers:
            oldest = self._order.popleft()
            self.counts[oldest] -= 1
            if not self.counts[oldest]:
                del self.counts[oldest], self.last_turn[oldest]


class Balancer:
    def __init__(self, rng: random.Random | None = None) -> None:
        self.memory = Memory()
        self._rng = rng or random.Random()
        self._histories: defaultdict[Pool, _History] = defaultdict(_History)

    def choose(self, policy: str, pool: Pool, free: list[Worker], affinity: Affinity | None) -> Worker:
        if len(pool.workers) == 1:
            return free[0]
        history = self._histories[pool]
        if policy == "round_robin":
            worker = min(free, key=lambda w: history.last_turn.get(w, 0))
        elif policy == "prefix" and affinity is not None:
            worker = self._by_cache(pool, free, affinity, history)
        else:
            worker = self._least_loaded(free, history)
        history.note(worker, max(1, len(pool.serving)))
        return worker

    def _least_loaded(self, workers: list[Worker], history: _History) -> Worker:
        turns = history.last_turn
        return min(self._sample(workers), key=lambda w: (w.outstanding / w.slots, turns.get(w, 0)))

    def _by_cache(self, pool: Pool, free: list[Worker], affinity: Affinity, history: _History) -> Worker:
        seed = crc32(pool.model.encode())
        session = affinity.session
        names = [-1 - crc32(session, seed)] if session else fingerprints(seed, affinity.pieces)
        position, trail = self.memory.longest(names)
        worker = None
        if trail is not None:
            conversation = bool(session) or not trail.shared
            repeat = position == len(names) - 1
            worker = self._follow(trail, pool, free, history, conversation=conversation, repeat=repeat)
        elif session:  # Every replica picks the same worker, and a change of fleet moves few sessions.
            home = max(free, key=lambda w: _mix(w.seed ^ -names[0]))
            worker = self._follow(Trail((home,), True), pool, free, history, conversation=False, repeat=False)
        if worker is None:
            worker = (
                self._least_used(free, history) if trail or session else self._least_loaded(free, history)
            )
        self.memory.note(names, position, trail, worker)
        return worker

    def _follow(
        self,
        trail: Trail,
        pool: Pool,
        free: list[Worker],
        history: _History,
        *,
        conversation: bool,
        repeat: bool,
    ) -> Worker | None:
        holders = [worker for worker in trail.workers if worker in free]
        if not holders:
            return None
        peers = self._sample(pool.serving)
        slots = sum([worker.slots for worker in peers])
        in_flight = sum([len(worker.holders) for worker in peers]) / slots
        if conversation and _within(CONVERSATION_IN_FLIGHT, len(holders[0].holders), in_flight, holders[0]):
            return holders[0]
        holders = [w for w in holders if _within(SHARED_IN_FLIGHT, len(w.holders), in_flight, w)]
        if repeat:  # It starts nothing that will come back, so only the present load matters.
            return self._least_loaded(holders, history) if holders else None
        recent = sum([history.counts[worker] for worker in peers]) / slots
        holders = [w for w in holders if _within(SHARED_RECENT, history.counts[w], recent, w)]
        return self._least_used(holders, history) if holders else None

    def _least_used(self, workers: list[Worker], history: _History) -> Worker:
        """For the start of a conversation, whose later turns will weigh more than this one."""
        counts = history.counts
        return min(self._sample(workers), key=lambda w: (counts[w] + 4 * len(w.holders)) / w.slots)

    def _sample(self, workers: list[Worker]) -> list[Worker]:
        return workers if len(workers) <= SAMPLE else self._rng.choices(workers, k=SAMPLE)


def _within(bound: Bound, requests: int, per_slot: float, worker: Worker) -> bool:
    return requests < bound.times * per_slot * worker.slots + bound.plus


def _mix(value: int) -> int:
    value = (value * 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF
    return ((value ^ value >> 29) * 0xBF58476D1CE4E5B9) & 0xFFFFFFFFFFFFFFFF
