"""What the steps of one request's life share."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from app.accounting.record import Record
from app.admission.buffers import Lease
from app.admission.claim import Demand
from app.protocol.answer import Answer
from app.protocol.request import Request
from app.router.custody import Custody
from app.workers.fleet import Pool


class Outlet(Protocol):
    """The caller's socket, for more of a stream that has begun."""

    @property
    def writable(self) -> bool:
        """`write_chunk` may be used, now."""

    def write_chunk(self, data: bytes) -> None: ...


class Client(Protocol):
    """The caller's end of the request."""

    request_id: str
    headers: dict[bytes, bytes]
    sending: bool  # A send has begun and not returned: the client is not keeping up.
    satisfied: bool  # It has the whole answer, so if it leaves now that is no cancellation.
    at_worker: bool  # Heartbeats may start the response. While queued they may not.

    @property
    def key(self) -> bytes | None: ...

    @property
    def connection(self) -> Outlet | None: ...

    def attended(self, record: Record) -> AbstractContextManager[object]:
        """Inside it, any await raises ClientGone or UploadStalled if the client leaves or stalls."""

    async def read_request(self, lease: Lease, limit: int) -> Request: ...

    async def send_json(self, body: bytes) -> None: ...

    async def send_events(self, events: bytes, *, last: bool = False) -> None: ...


@dataclass(slots=True)
class Job:
    client: Client
    request: Request
    record: Record
    pool: Pool
    answer: Answer | None  # None for a unary request.
    demand: Demand
    reference: str | None  # The stored response that it needs, which ties it to one worker.
    custody: Custody | None  # Where to note its own answer, if the worker will store it.

    @property
    def mid_answer(self) -> bool:
        return self.answer is not None and self.answer.outputs > 0
