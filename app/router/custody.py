"""Which worker holds each stored response, and whose it is."""

from collections import OrderedDict
from typing import NamedTuple, Protocol

from app.errors import ResponseNotFound

MAX_REMEMBERED = 100_000
MAX_ID_LENGTH = 256


class Holding(NamedTuple):
    tenant: str
    model: str
    worker_url: str


class SharedCustody(Protocol):
    """How other replicas learn of a response."""

    def publish(self, response_id: str, holding: Holding) -> None:
        """Never fails."""

    async def look_up(self, response_id: str) -> Holding | None:
        """Raises NoWorkerAvailable if it cannot find out."""


class Custody:
    def __init__(self) -> None:
        self.shared: SharedCustody | None = None
        self._holdings: OrderedDict[str, Holding] = OrderedDict()  # The least recently used first.

    def remember(self, response_id: str, holding: Holding) -> None:
        # vLLM lets a request choose its id, so an id stays with the tenant that had it first.
        if (
            len(response_id) > MAX_ID_LENGTH
            or self._holdings.get(response_id, holding).tenant != holding.tenant
        ):
            return
        self._holdings[response_id] = holding
        if len(self._holdings) > MAX_REMEMBERED:
            self._holdings.popitem(last=False)
        if self.shared:
            self.shared.publish(response_id, holding)

    async def find(self, response_id: str, tenant: str) -> Holding:
        """Another tenant's response is as unknown as one that never was."""
        holding = self._holdings.get(response_id)
        if holding is not None:
            self._holdings.move_to_end(response_id)
        elif self.shared and len(response_id) <= MAX_ID_LENGTH:
            holding = await self.shared.look_up(response_id)
        if holding is None or holding.tenant != tenant:
            raise ResponseNotFound("No response with this id is known.")
        return holding
