"""The retry budget, which keeps a sick fleet from multiplying its own load."""

RESERVE = 20.0
PER_REQUEST = 0.2
PER_SECOND = 1.0


class RetryBudget:
    """A move spends one. Requests and time earn a little, and a move that succeeds is paid back."""

    def __init__(self) -> None:
        self._balance, self._updated = RESERVE, 0.0

    def earn(self, amount: float) -> None:
        self._balance = min(RESERVE, self._balance + amount)

    def spend(self, now: float) -> bool:
        self.earn((now - self._updated) * PER_SECOND)
        self._updated = now
        if self._balance < 1:
            return False
        self._balance -= 1
        return True
