"""Where each recent prefix was sent. Bounded: the older half is dropped when the newer is full."""

from typing import NamedTuple

from app.workers.worker import Worker

GENERATION_SIZE = 100_000
MAX_HOLDERS = 32


class Trail(NamedTuple):
    workers: tuple[Worker, ...]  # The latest first.
    shared: bool  # More than one later request has grown from here: it is not one conversation's.


class Memory:
    def __init__(self, generation_size: int = GENERATION_SIZE) -> None:
        self._size = generation_size
        self._young: dict[int, Trail] = {}
        self._old: dict[int, Trail] = {}

    def __len__(self) -> int:
        return len(self._young) + len(self._old)

    def longest(self, names: list[int]) -> tuple[int, Trail | None]:
        """The position of the longest prefix that is known, or -1, and its trail."""
        young, old = self._young, self._old
        for position in range(len(names) - 1, -1, -1):
            name = names[position]
            if trail := young.get(name) or old.get(name):
                return position, trail
        return -1, None

    def note(self, names: list[int], position: int, trail: Trail | None, worker: Worker) -> None:
        """`position` and `trail` are what `longest` found for these names."""
        if len(self._young) >= self._size:
            self._old, self._young = self._young, {}
        if trail is not None:
            others = [other for other in trail.workers[: MAX_HOLDERS - 1] if other is not worker]
            self._young[names[position]] = Trail((worker, *others), shared=True)
        self._young.update(dict.fromkeys(names[position + 1 :], Trail((worker,), shared=False)))
