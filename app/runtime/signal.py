"""How a part announces a change without knowing who follows it."""

from collections.abc import Callable


class Signal(list[Callable[[], None]]):
    """Subscribers are called synchronously, so nothing can act on the old state in between."""

    subscribe, unsubscribe = list.append, list.remove

    def emit(self) -> None:
        for subscriber in self:
            subscriber()
