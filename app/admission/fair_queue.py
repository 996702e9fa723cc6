"""The order in which one model's waiting requests are served.

A more urgent class always goes first. Within a class, the tenant that has been served the fewest
tokens for its weight goes first (Virtual Token Counter, arXiv 2401.00588), and each tenant's own
requests keep their order. A tenant that was away is lifted to the present, so idleness earns no credit.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from sortedcontainers import SortedList

from app.admission.claim import Claim, Demand
from app.tenants.tenant import PRIORITIES, Tenant

_Key = tuple[int, float, int]  # A class, a measure and the lane's ticket.


class Lane:
    """One tenant's requests of one class."""

    def __init__(self, tenant: Tenant, priority: int) -> None:
        self.tenant = tenant
        self.priority = priority
        self.ticket = 0  # Of equals, the lane that began to wait first goes first.
        self.weight = tenant.weight  # Fixed while it is listed.
        self.served = 0.0
        self.tokens = 0  # Of its waiting requests, as is `effort`.
        self.effort = 0.0
        self.claims: OrderedDict[Claim, None] = OrderedDict()

    @property
    def turn(self) -> _Key:
        return self.priority, self.served, self.ticket

    @property
    def bulk(self) -> _Key:
        return self.priority, len(self.claims) / self.weight, self.ticket


@dataclass(slots=True)
class _Class:
    clock: float = 0.0  # What the lane that was last served had been served.
    passed_over_since: float | None = None  # It has had waiters, and only more urgent ones were served.
    lanes: int = 0
    weight: float = 0.0
    requests: int = 0
    tokens: int = 0
    effort: float = 0.0


class FairQueue:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, int], Lane] = {}
        self._waiting: dict[int, Lane] = {}  # By ticket.
        self._tickets = count()
        self._classes = [_Class() for _ in PRIORITIES]
        self._by_turn: SortedList[_Key] = SortedList()  # Only lanes with waiters.
        self._by_bulk: SortedList[_Key] = SortedList()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Claim]:
        """The first is next. The rest are for when it cannot use the worker that is free."""
        for _, _, ticket in self._by_turn:
            yield from self._waiting[ticket].claims

    def lane(self, demand: Demand) -> Lane:
        key = demand.tenant.name, demand.priority
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = Lane(demand.tenant, demand.priority)
        lane.tenant = demand.tenant
        return lane

    def arrive(self, lane: Lane) -> None:
        if not lane.claims:
            lane.weight = lane.tenant.weight
            lane.served = max(lane.served, self._classes[lane.priority].clock)

    def push(self, lane: Lane, claim: Claim) -> None:
        self._unlist(lane)
        if not lane.claims:
            lane.ticket = next(self._tickets)
            self._waiting[lane.ticket] = lane
        lane.claims[claim] = None
        lane.tokens += claim.workload
        lane.effort += claim.effort
        self._list(lane)

    def discard(self, lane: Lane, claim: Claim) -> None:
        if claim in lane.claims:
            self._unlist(lane)
            del lane.claims[claim]
            lane.tokens -= claim.workload
            lane.effort = lane.effort - claim.effort if lane.claims else 0.0
            self._list(lane)
            if not lane.claims:
                del self._waiting[lane.ticket]

    def serve(self, lane: Lane, tokens: int) -> None:
        rank = self._classes[lane.priority]
        rank.clock = max(rank.clock, lane.served)
        rank.passed_over_since = None
        self.charge(lane, tokens)

    def charge(self, lane: Lane, tokens: int) -> None:
        if lane.claims:
            self._by_turn.remove(lane.turn)
        lane.served += tokens / lane.weight
        if lane.claims:
            self._by_turn.add(lane.turn)

    def starved_for(self, lane: Lane, now: float) -> float:
        """How long the lane's class has stood still behind more urgent ones, whose arrivals overtake it."""
        rank = self._classes[lane.priority]
        if not any(urgent.requests for urgent in self._classes[: lane.priority]):
            rank.passed_over_since = None
        elif rank.passed_over_since is None and rank.requests:
            rank.passed_over_since = now
        return 0.0 if rank.passed_over_since is None or not rank.requests else now - rank.passed_over_since

    def ahead_of(self, lane: Lane | None) -> tuple[float, float]:
        """About how many requests, and how much effort, would be served before a new one in `lane`."""
        urgent = self._classes if lane is None else self._classes[: lane.priority]
        requests: float = sum([rank.requests for rank in urgent])
        effort = sum([rank.effort for rank in urgent])
        if lane is None:
            return requests, effort
        rank, own = self._classes[lane.priority], len(lane.claims)
        share = self._share_ahead(lane, rank) if rank.requests > own else 0.0
        return (
            requests + own + share * (rank.requests - own),
            effort + lane.effort + share * (rank.effort - lane.effort),
        )

    def last(self) -> tuple[Lane, Claim] | None:
        """The newest request of the least urgent class's longest lane."""
        if not self._by_bulk:
            return None
        lane = self._waiting[self._by_bulk[-1][2]]
        return lane, next(reversed(lane.claims))

    def victim_for(self, lane: Lane) -> Claim | None:
        """The newest request of a less urgent class, or of a tenant with more than its share of the queue."""
        if (last := self.last()) is None:
            return None
        hog, newest = last
        after_push_out = hog.priority, (len(hog.claims) - 1) / hog.weight
        return newest if after_push_out > (lane.priority, len(lane.claims) / lane.weight) else None

    def _share_ahead(self, lane: Lane, rank: _Class) -> float:
        """Of what the other lanes of its class have waiting. Each is served until it has caught up."""
        listed = bool(lane.claims)
        start = lane.served + lane.tokens / lane.weight
        first = self._by_turn.bisect_left((lane.priority, -math.inf, 0))
        behind = self._by_turn.bisect_left((lane.priority, math.nextafter(start, math.inf), 0))
        lanes = behind - first - listed
        weight = (rank.weight - listed * lane.weight) * lanes / (rank.lanes - listed)
        by_tokens = (start - rank.clock) * weight / (rank.tokens - lane.tokens)
        return min(1.0, max(by_tokens, lanes / (rank.requests - len(lane.claims))))

    def _list(self, lane: Lane) -> None:
        if lane.claims:
            lane.weight = lane.tenant.weight
            self._by_turn.add(lane.turn)
            self._by_bulk.add(lane.bulk)
            self._count(lane, 1)

    def _unlist(self, lane: Lane) -> None:
        if lane.claims:
            self._by_turn.remove(lane.turn)
            self._by_bulk.remove(lane.bulk)
            self._count(lane, -1)

    def _count(self, lane: Lane, sign: int) -> None:
        rank = self._classes[lane.priority]
        rank.lanes += sign
        rank.requests += sign * len(lane.claims)
        rank.tokens += sign * lane.tokens
        rank.weight = rank.weight + sign * lane.weight if rank.lanes else 0.0
        rank.effort = rank.effort + sign * lane.effort if rank.lanes else 0.0
        self._size += sign * len(lane.claims)
