"""Admission and routing on a virtual clock: the real decisions, with no sockets and no waiting."""

import heapq
import json
import random
from itertools import count

from app.accounting.record import Record
from app.admission.claim import Claim, Demand
from app.admission.semaphore import Admission
from app.balancing.balancer import Affinity, Balancer
from app.errors import GatewayError
from app.protocol import codec
from app.protocol.prompt import read_prompt
from app.settings import Settings, WorkerConfig
from app.tenants.tenant import PRIORITIES, Tenant
from app.workers.fleet import Fleet


def affinity(prompt, session=None):
    """For a list of messages, or the text of a completion."""
    field = "prompt" if isinstance(prompt, str) else "messages"
    fields = codec.split_fields(json.dumps({field: prompt}).encode())
    return Affinity(read_prompt(fields, (field,)).pieces, session and session.encode())


class Site:
    """A fleet and its admission. The test moves `now`, and releases what it claims."""

    def __init__(self, workers=1, slots=1, models=("m",), **settings):
        self.now = 1000.0
        self.fleet = Fleet(Settings(**settings), self.clock)
        self.balancer = Balancer(random.Random(0))
        self.admission = Admission(self.fleet, self.balancer, self.clock)
        self.tenants = {}
        self._numbers = count()
        self.add_workers(workers, slots, models)

    def clock(self):
        return self.now

    @property
    def workers(self):
        return [worker for worker in self.fleet.workers.values() if not worker.removed]

    def add_workers(self, number=1, slots=1, models=("m",)):
        names = [f"worker-{next(self._numbers)}" for _ in range(number)]
        configs = [WorkerConfig(url=f"http://{n}", name=n, slots=slots, models=models) for n in names]
        self.fleet.set_members([*(worker.config for worker in self.workers), *configs])
        added = [self.fleet.workers[config.url] for config in configs]
        for worker in added:
            worker.mark_up()
        self.fleet.refresh()
        return added

    def remove(self, gone):
        self.fleet.set_members([worker.config for worker in self.workers if worker is not gone])

    def room(self, model="m"):
        return self.admission.room(self.fleet.pools[model])

    def tenant(self, name):
        return self.tenants.get(name) or self.tenants.setdefault(name, Tenant(name, self.clock))

    def claim(self, tenant="t", *, model="m", priority="normal", prompt=10, output=100, affinity=None):
        record = Record("id", "chat_completions", self.now, model, workload=prompt + output)
        pool, rank = self.fleet.pools[model], PRIORITIES.index(priority)
        return self.admission.claim(Demand(pool, self.tenant(tenant), rank, record, prompt, affinity))

    def finish(self, claim, output=None):
        """It was served, and ran to `output` tokens or else as expected."""
        record = claim.demand.record
        record.input_tokens = claim.demand.prompt_tokens
        record.output_tokens = claim.workload - record.input_tokens if output is None else output
        self.admission.release(claim, served=True)

    def teach(self, seconds, model="m"):
        """Let the forecast see one ordinary answer of this length."""
        claim = self.claim("teacher", model=model)
        self.now += seconds
        self.finish(claim)


class Trip:
    """One request of a `Traffic`, and what became of it."""

    def __init__(self, tenant, arrived):
        self.tenant, self.arrived = tenant, arrived
        self.started = self.ended = self.worker = self.refusal = None
        self.tokens = 0

    @property
    def waited(self):
        return (self.ended if self.started is None else self.started) - self.arrived


class Traffic:
    """Plays timed arrivals against a site, whose workers take as long as each request says."""

    def __init__(self, site, seed=0):
        self.site, self.chance, self.trips = site, random.Random(seed), []
        self.start = site.now
        self._events, self._order, self._waiting = [], count(), {}

    def after(self, delay, action):
        heapq.heappush(self._events, (self.site.now + delay, next(self._order), action))

    def arrivals(self, rate, begin, end, action):
        """Poisson, between two times from now."""
        while (begin := begin + self.chance.expovariate(rate)) < end:
            self.after(begin, action)

    def send(self, tenant="t", *, seconds=1.0, then=None, actual=None, **demand):
        trip = Trip(tenant, self.site.now)
        self.trips.append(trip)
        try:
            claim = self.site.claim(tenant, **demand)
        except GatewayError as refusal:
            self._end(trip, then, refusal.detached())
            return
        self._waiting[claim] = trip, seconds * self.chance.uniform(0.5, 1.5), then, actual
        if claim.worker is None:
            self.after(claim.deadline - self.site.now, lambda: self.site.admission.expire(claim))

    def run(self):
        while self._events:
            self.site.now, _, action = heapq.heappop(self._events)
            action()
            for claim in [claim for claim in self._waiting if claim.worker or claim.refusal]:
                self._proceed(claim, *self._waiting.pop(claim))
        return self.trips

    def _proceed(self, claim: Claim, trip, seconds, then, actual):
        if claim.refusal:
            self.site.admission.release(claim, served=False)
            self._end(trip, then, claim.refusal)
            return

        def finish():
            self.site.finish(claim, actual)
            trip.tokens = claim.demand.record.input_tokens + claim.demand.record.output_tokens
            self._end(trip, then, None)

        trip.started, trip.worker = self.site.now, claim.worker
        self.after(seconds, finish)

    def _end(self, trip, then, refusal):
        trip.ended, trip.refusal = self.site.now, refusal
        if then:
            then(trip)
