"""A per-minute allowance that refills evenly and can be overdrawn."""


class TokenBucket:
    def __init__(self, per_minute: int, now: float) -> None:
        self.per_minute = per_minute
        self.spent = 0.0  # Ever, net of refunds.
        self._level = float(per_minute)
        self._updated = now
        self._promised_until = now

    def level(self, now: float) -> float:
        elapsed = max(0.0, now - self._updated)  # A slow upload brings an old reading of the clock.
        self._level = min(self.per_minute, self._level + elapsed * self.per_minute / 60)
        self._updated += elapsed
        return self._level

    def wait_for(self, amount: float, now: float) -> float:
        """Seconds until `amount` can be spent. More than a minute's worth needs a full bucket."""
        return max(0.0, min(amount, self.per_minute) - self.level(now)) * 60 / self.per_minute

    def retry_after(self, amount: float, now: float) -> float:
        """When a refused request should return: after those refused before it, and within a minute."""
        refill = min(amount, self.per_minute) * 60 / self.per_minute
        behind = self._promised_until + refill if self._promised_until > now else now
        self._promised_until = min(now + 60, max(behind, now + self.wait_for(amount, now)))
        return self._promised_until - now

    def spend(self, amount: float, now: float) -> None:
        """A negative amount is a refund."""
        self.spent += amount
        self._level = min(self.per_minute, self.level(now) - amount)
