"""The life of a request, for every endpoint. Whatever is held is held by a `with` block."""

from collections import defaultdict
from collections.abc import Callable

from app.accounting.books import Books
from app.accounting.record import Record
from app.admission.buffers import Buffers
from app.admission.claim import Claim
from app.admission.semaphore import Admission
from app.errors import GatewayError
from app.protocol.endpoints import Endpoint
from app.router.attempt import Attempt
from app.router.blame import Blame
from app.router.budget import PER_REQUEST, RetryBudget
from app.router.intake import Intake
from app.router.interrupts import Watch
from app.router.job import Client, Job
from app.router.migration import Migration
from app.tenants.directory import Directory
from app.upstream.monitor import Monitor
from app.workers.fleet import Fleet, Pool


class Router:
    def __init__(
        self,
        books: Books,
        tenants: Directory,
        fleet: Fleet,
        admission: Admission,
        monitor: Monitor,
        watch: Watch,
    ) -> None:
        self.books = books
        self.tenants = tenants
        self.fleet = fleet
        self.admission = admission
        self.monitor = monitor
        self.watch = watch
        self.intake = Intake(fleet, books)
        self.buffers = Buffers()
        self.budgets: defaultdict[Pool, RetryBudget] = defaultdict(RetryBudget)
        self.on_attempt: list[Callable[[Record], None]] = []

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
            request = await client.read_request(lease, settings.max_body_bytes)
            job = await self.intake.identify(client, request, tenant, record)
            self.books.start(record)
            with tenant.allowance(record), self.admission.claim(job.demand) as claim:
                await self._answer(job, claim)

    async def _answer(self, job: Job, claim: Claim) -> None:
        """Try one worker after another, for as long as each failure allows."""
        budget = self.budgets[job.pool]
        budget.earn(PER_REQUEST)
        migration = Migration(job, self.fleet, self.admission, budget)
        with Blame(self.fleet, self.monitor, job.request.body) as blame:
            while True:
                try:
                    worker = await claim.granted()
                    attempt = Attempt(job, self.monitor.links[worker], migration, blame)
                    for observe in self.on_attempt:
                        observe(job.record)
                    return await attempt.run(self.watch)
                except GatewayError as failure:
                    claim.move(migration.after(failure))
