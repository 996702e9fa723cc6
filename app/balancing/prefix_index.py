"""Where each recent prefix was sent. Bounded: the older half is dropped when the newer is full."""

from typing import NamedTuple

from app.workers import Worker

GENERATION_SIZE = 100_000
MAX_HOLDERS = 32


class Placement(NamedTuple):
    workers: tuple[Worker, ...]  # The latest first.
    shared: bool  # A request has already grown from here, so another that does is another conversation.


class PrefixIndex:
    def __init__(self, generation_size: int = GENERATION_SIZE) -> None:
        self._size = generation_size
        self._young: dict[int, Placement] = {}
        self._old: dict[int, Placement] = {}

    def __len__(self) -> int:
        return len(self._young) + len(self._old)

    def __contains__(self, name: object) -> bool:
        return name in self._young or name in self._old

    def get(self, name: int) -> Placement | None:
        return self._young.get(name) or self._old.get(name)

    def longest(self, names: list[int]) -> tuple[int, Placement | None]:
        """The position of the longest prefix that is known, or -1, and its placement."""
        young, old = self._young, self._old
        if young.keys().isdisjoint(names) and old.keys().isdisjoint(names):
            return -1, None
        for position in range(len(names) - 1, -1, -1):
            if placement := young.get(names[position]) or old.get(names[position]):
                return position, placement
        return -1, None

    def note(self, names: list[int], position: int, placement: Placement | None, worker: Worker) -> None:
        """`position` and `placement` are what `longest` found for these names."""
        if len(self._young) >= self._size:
            self._old, self._young = self._young, {}
        fresh = names[position + 1 :]
        if placement is not None:
            workers = placement.workers
            if workers[0] is not worker:
                workers = (worker, *[other for other in workers if other is not worker][: MAX_HOLDERS - 1])
            self._young[names[position]] = Placement(workers, shared=placement.shared or bool(fresh))
        if fresh:
            self._young.update(dict.fromkeys(fresh, Placement((worker,), shared=False)))
