"""The cap on request bodies held in memory at once."""

from typing import Self

from app.errors import ResourceExhausted


class Buffers:
    def __init__(self) -> None:
        self.held = 0

    def lease(self, limit: int) -> "Lease":
        return Lease(self, limit)


class Lease:
    __slots__ = ("_buffers", "_limit", "size")

    def __init__(self, buffers: Buffers, limit: int) -> None:
        self.size = 0
        self._buffers = buffers
        self._limit = limit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._buffers.held -= self.size

    def require(self, size: int) -> None:
        if self._buffers.held + size > self._limit:
            raise ResourceExhausted("The gateway has no room to buffer this request.")

    def grow(self, size: int) -> None:
        """Only bytes that have arrived count, so a client cannot hold room by promising a long body."""
        self.require(size)
        self._buffers.held += size
        self.size += size
