"""How a part announces a change without knowing who follows it."""

from collections.abc import Callable


class Signal:
    """Subscribers are called synchronously, so nothing can act on the old state in between."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[], None]] = []

    def subscribe(self, subscriber: Callable[[], None]) -> None:
        self._subscribers.append(subscriber)

    def emit(self) -> None:
        for subscriber in self._subscribers:
            subscriber()
