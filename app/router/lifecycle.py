"""The life of a request, for every endpoint. Whatever is held is held by a `with` block."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from app.accounting.books import Books
from app.accounting.record import Record
from app.admission.buffers import Buffers
from app.admission.claim import Demand
from app.admission.semaphore import Admission
from app.balancing.balancer import Affinity
from app.errors import GatewayError, InvalidRequest
from app.protocol.answer import Answer
from app.protocol.continuation import obstacle_in
from app.protocol.endpoints import Endpoint
from app.protocol.request import Request
from app.router.attempt import Attempt
from app.router.blame import Blame
from app.router.budget import PER_REQUEST, RetryBudget
from app.router.interrupts import Watch
from app.router.job import Client, Job
from app.router.migration import Migration
from app.tenants.directory import Directory
from app.tenants.tenant import Tenant
from app.upstream.monitor import Monitor
from app.workers.fleet import Fleet, Pool, model_not_found


@dataclass
class Router:
    books: Books
    tenants: Directory
    fleet: Fleet
    admission: Admission
    monitor: Monitor
    watch: Watch
    on_attempt: list[Callable[[Record], None]] = field(default_factory=list)
    buffers: Buffers = field(default_factory=Buffers)
    budgets: defaultdict[Pool, RetryBudget] = field(default_factory=lambda: defaultdict(RetryBudget))

    async def serve(self, client: Client, endpoint: Endpoint) -> None:
        """Answer the client, or raise what it is to be told. Either way the books are settled."""
        settings = self.fleet.settings
        with (
            self.books.open(client.request_id, endpoint.name) as record,
            client.attended(record),
            self.buffers.lease(settings.max_buffered_bytes) as lease,
        ):
            tenant = self.tenants.authenticate(client.key)
            record.tenant = tenant.name
            request = Request(endpoint, await client.read_body(lease, settings.max_body_bytes))
            demand = self._identify(client, request, tenant, record)
            self.books.start(record)

            with tenant.allowance(record, record.began), self.admission.claim(demand) as claim:
                job = Job(client, request, record, demand.pool, self._answer_to(request))
                budget = self.budgets[demand.pool]
                budget.earn(PER_REQUEST)
                migration = Migration(job, self.fleet, self.admission, budget)
                with Blame(self.fleet, self.monitor, request.body) as blame:
                    while True:
                        try:
                            link = self.monitor.links[await claim.granted()]
                            attempt = Attempt(job, link, migration, blame)
                            for observe in self.on_attempt:
                                observe(record)
                            return await attempt.run(self.watch)
                        except GatewayError as failure:
                            claim.move(migration.after(failure))

    def _identify(self, client: Client, request: Request, tenant: Tenant, record: Record) -> Demand:
        """Which model the request is for, how much work it is, and what ties it to earlier ones."""
        record.stream = request.stream
        pool = self.pool_for(tenant, request.model)
        if tenant.models is not None and sum(name.lower() == "model" for name in request.fields) > 1:
            # Ollama reads member names in any case, and would serve whichever came last.
            raise InvalidRequest("`model` is given more than once.", param="model")
        request.name_model(pool.model)
        record.model = pool.model
        record.workload = request.prompt.tokens
        affinity = None
        if request.endpoint.limit_fields:
            expected = self.books.accounts[pool.model].expected_output(request.output_limit)
            record.workload += expected
            session = client.headers.get(b"x-session-id") or request.cache_key
            affinity = Affinity(request.prompt.pieces, session)
        priority = tenant.priority_for(client.headers.get(b"x-tidegate-priority"))
        return Demand(pool, tenant, priority, record, request.prompt.tokens, affinity)

    def pool_for(self, tenant: Tenant, name: str | None) -> Pool:
        pool = self.fleet.resolve(name)
        if not tenant.may_use(name, pool.model, pool.model.removesuffix(":latest")):
            raise model_not_found(name or "")
        return pool

    def _answer_to(self, request: Request) -> Answer | None:
        if not request.stream:
            return None
        return Answer(request, obstacle_in(request) if self.fleet.settings.migration_limit else "disabled")
