"""Which worker holds each stored response, and whose it is."""

from collections import OrderedDict
from typing import NamedTuple, Protocol

from app.errors import ResponseNotFound

MAX_REMEMBERED = 100_000
MAX_ID_LENGTH = 256


class ResponseOwner(NamedTuple):
    tenant: str
    model: str
    worker_url: str


class SharedOwnerStore(Protocol):
    """How other replicas learn of a response."""

    def publish(self, response_id: str, owner: ResponseOwner) -> None:
        """Never fails."""

    async def look_up(self, response_id: str) -> ResponseOwner | None:
        """Raises NoWorkerAvailable if it cannot find out."""


class ResponseOwners:
    def __init__(self, shared: SharedOwnerStore | None = None) -> None:
        self._shared = shared
        self._owners: OrderedDict[str, ResponseOwner] = OrderedDict()  # The least recently used first.

    def remember(self, response_id: str, owner: ResponseOwner) -> None:
        # vLLM lets a request choose its id, so an id stays with the tenant that had it first.
        if len(response_id) > MAX_ID_LENGTH or self._owners.get(response_id, owner).tenant != owner.tenant:
            return
        self._owners[response_id] = owner
        if len(self._owners) > MAX_REMEMBERED:
            self._owners.popitem(last=False)
        if self._shared:
            self._shared.publish(response_id, owner)

    async def find(self, response_id: str, tenant: str) -> ResponseOwner:
        """Another tenant's response is as unknown as one that never was."""
        owner = self._owners.get(response_id)
        if owner is not None:
            self._owners.move_to_end(response_id)
        elif self._shared and len(response_id) <= MAX_ID_LENGTH:
            owner = await self._shared.look_up(response_id)
        if owner is None or owner.tenant != tenant:
            raise ResponseNotFound("No response with this id is known.")
        return owner
