"""How a part announces a change without knowing who follows it."""

from collections.abc import Callable


class Signal:
    """Subscribers are called synchronously, so nothing can act on the old state in between."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[], None]] = []
        self.subscribe, self.unsubscribe = self._subscribers.append, self._subscribers.remove

    def emit(self) -> None:
        for subscriber in self._subscribers:
            subscriber()
