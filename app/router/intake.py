"""From a client's request to a job: which model, how much work, and what ties it to earlier ones."""

from app.accounting.books import Books
from app.accounting.record import Record
from app.admission.claim import Demand
from app.balancing.balancer import Affinity
from app.errors import InvalidRequest
from app.protocol.answer import Answer
from app.protocol.continuation import obstacle_in
from app.protocol.request import Request
from app.protocol.stored import reference_in
from app.protocol.typed_answer import TypedAnswer
from app.router.custody import Custody
from app.router.job import Client, Job
from app.tenants.tenant import Tenant
from app.workers.fleet import Fleet, Pool, model_not_found


class Intake:
    def __init__(self, fleet: Fleet, books: Books) -> None:
        self.custody = Custody()
        self._fleet = fleet
        self._books = books

    async def identify(self, client: Client, request: Request, tenant: Tenant, record: Record) -> Job:
        """Fills in the record's labels and workload."""
        record.stream = request.stream
        reference = reference_in(request)
        holding = await self.custody.find(reference, tenant.identity) if reference else None
        pool = self.pool_for(tenant, request.model or (holding.model if holding else None))
        if tenant.models is not None and sum(name.lower() == "model" for name in request.fields) > 1:
            # Ollama reads member names in any case, and would serve whichever came last.
            raise InvalidRequest("`model` is given more than once.", param="model")
        request.name_model(pool.model)
        record.model = pool.model
        record.workload = request.prompt.tokens
        affinity = None
        if request.endpoint.limit_fields:
            record.workload += self._books.accounts[pool.model].expected_output(request.output_limit)
            affinity = Affinity(
                request.prompt.pieces, client.headers.get(b"x-session-id") or request.cache_key
            )
        priority = tenant.priority_for(client.headers.get(b"x-tidegate-priority"))
        suits = (lambda worker: worker.config.url == holding.worker_url) if holding else None
        demand = Demand(pool, tenant, priority, record, request.prompt.tokens, affinity, suits)
        custody = self.custody if request.endpoint.stores and request.get("store") is not False else None
        return Job(client, request, record, pool, self._answer_to(request), demand, reference, custody)

    def pool_for(self, tenant: Tenant, name: str | None) -> Pool:
        pool = self._fleet.resolve(name)
        if not tenant.may_use(name, pool.model, pool.model.removesuffix(":latest")):
            raise model_not_found(name or "")
        return pool

    def _answer_to(self, request: Request) -> Answer | None:
        if not request.stream:
            return None
        if request.endpoint.stream != "choices":
            return TypedAnswer(request)
        return Answer(request, obstacle_in(request) if self._fleet.settings.migration_limit else "disabled")
