"""The order in which one model's waiting requests are served.

A more urgent class always goes first. Within a class, the tenant that has been served the fewest
tokens for its weight goes first (Virtual Token Counter, arXiv 2401.00588), and each tenant's own
requests keep their order. A tenant that was away is lifted to the present, so idleness earns no credit.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from sortedcontainers import SortedList

from app.admission.claim import Claim, Demand
from app.tenants.tenant import PRIORITIES, Tenant


class Lane:
    """One tenant's requests of one class."""

    def __init__(self, tenant: Tenant, priority: int, number: int) -> None:
        self.tenant = tenant
        self.priority = priority
        self.number = number
        self.weight = tenant.weight  # Fixed while it is listed.
        self.served = 0.0
        self.effort = 0.0
        self.claims: OrderedDict[Claim, None] = OrderedDict()

    @property
    def turn(self) -> tuple[int, float, int]:
        return self.priority, self.served, self.number

    @property
    def bulk(self) -> tuple[int, float, int]:
        return self.priority, len(self.claims) / self.weight, self.number


@dataclass(slots=True)
class _Class:
    clock: float = 0.0  # What the lane that was last served had been served.
    lanes: int = 0
    weight: float = 0.0
    requests: int = 0
    effort: float = 0.0


class FairQueue:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, int], Lane] = {}
        self._numbered: list[Lane] = []
        self._classes = [_Class() for _ in PRIORITIES]
        self._by_turn: SortedList[tuple[int, float, int]] = SortedList()  # Only lanes with waiters.
        self._by_bulk: SortedList[tuple[int, float, int]] = SortedList()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Claim]:
        """The first is next. The rest are for when it cannot use the worker that is free."""
        for _, _, number in self._by_turn:
            yield from self._numbered[number].claims

    def lane(self, demand: Demand) -> Lane:
        key = demand.tenant.name, demand.priority
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = Lane(demand.tenant, demand.priority, len(self._numbered))
            self._numbered.append(lane)
        lane.tenant = demand.tenant
        return lane

    def arrive(self, lane: Lane) -> None:
        if not lane.claims:
            lane.weight = lane.tenant.weight
            lane.served = max(lane.served, self._classes[lane.priority].clock)

    def push(self, lane: Lane, claim: Claim) -> None:
        self._unlist(lane)
        lane.claims[claim] = None
        lane.effort += claim.effort
        self._list(lane)

    def discard(self, lane: Lane, claim: Claim) -> None:
        if claim in lane.claims:
            self._unlist(lane)
            del lane.claims[claim]
            lane.effort = lane.effort - claim.effort if lane.claims else 0.0
            self._list(lane)

    def serve(self, lane: Lane, tokens: int) -> None:
        rank = self._classes[lane.priority]
        rank.clock = max(rank.clock, lane.served)
        self.charge(lane, tokens)

    def charge(self, lane: Lane, tokens: int) -> None:
        if lane.claims:
            self._by_turn.remove(lane.turn)
        lane.served += tokens / lane.weight
        if lane.claims:
            self._by_turn.add(lane.turn)

    def ahead_of(self, lane: Lane | None) -> tuple[float, float]:
        """About how many requests, and how much effort, would be served before a new one in `lane`."""
        urgent = self._classes if lane is None else self._classes[: lane.priority]
        requests: float = sum([rank.requests for rank in urgent])
        effort = sum([rank.effort for rank in urgent])
        if lane is not None and (rank := self._classes[lane.priority]).requests:
            others = rank.lanes - bool(lane.claims)
            turns = len(lane.claims) * rank.weight / lane.weight + others / 2
            share = min(1.0, turns / rank.requests)
            requests, effort = requests + share * rank.requests, effort + share * rank.effort
        return requests, effort

    def victim_for(self, lane: Lane) -> Claim | None:
        """The newest request of a less urgent class, or of a tenant with more than its share of the queue."""
        if not self._by_bulk:
            return None
        hog = self._numbered[self._by_bulk[-1][2]]
        if (hog.priority, (len(hog.claims) - 1) / hog.weight) > (
            lane.priority,
            len(lane.claims) / lane.weight,
        ):
            return next(reversed(hog.claims))
        return None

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
        rank.weight = rank.weight + sign * lane.weight if rank.lanes else 0.0
        rank.effort = rank.effort + sign * lane.effort if rank.lanes else 0.0
        self._size += sign * len(lane.claims)
