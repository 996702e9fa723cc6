"""A per-minute allowance that refills evenly and can be overdrawn."""


class Bucket:
    def __init__(self, per_minute: int, now: float) -> None:
        self.per_minute = per_minute
        self.spent = 0.0  # Ever, net of refunds.
        self._level = float(per_minute)
        self._updated = now

    def level(self, now: float) -> float:
        self._level = min(self.per_minute, self._level + (now - self._updated) * self.per_minute / 60)
        self._updated = now
        return self._level

    def wait_for(self, amount: float, now: float) -> float:
        """Seconds until `amount` can be spent. More than a minute's worth needs a full bucket."""
        return max(0.0, min(amount, self.per_minute) - self.level(now)) * 60 / self.per_minute

    def spend(self, amount: float, now: float) -> None:
        """A negative amount is a refund."""
        self.spent += amount
        self._level = min(self.per_minute, self.level(now) - amount)
