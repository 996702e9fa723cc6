"""Tenants' limits across replicas: each replica charges its own buckets with what the others have spent."""

import math
from collections.abc import Mapping
from itertools import product
from weakref import WeakKeyDictionary

from app.cluster.state import ReplicaState, TenantUsage
from app.tenants.bucket import TokenBucket
from app.tenants.registry import TenantRegistry
from app.tenants.tenant import Tenant


class SharedTenantLimits:
    def __init__(self, registry: TenantRegistry) -> None:
        self._registry = registry
        self._charged: WeakKeyDictionary[TokenBucket, float] = WeakKeyDictionary()  # On behalf of others.
        self._own: WeakKeyDictionary[TokenBucket, float] = WeakKeyDictionary()  # As of the last report.
        self._latest: WeakKeyDictionary[TokenBucket, float] = WeakKeyDictionary()  # Since the one before.
        self._seen: dict[str, dict[str, TenantUsage]] | None = None  # None while out of touch.

    def report(self, now: float) -> dict[str, TenantUsage]:
        report = {}
        for tenant in self._limited():
            first, second = _buckets(tenant)
            spent = self._own_spending(first), self._own_spending(second)
            levels = first.level(now) if first else None, second.level(now) if second else None
            if tenant.active or any(spent) or any(b and b.level(now) < b.per_minute for b in (first, second)):
                report[tenant.name] = TenantUsage(tenant.active, spent, levels)
        return report

    def learn(self, others: Mapping[str, ReplicaState], now: float) -> None:
        for tenant in self._limited():
            theirs = {r: found for r, other in others.items() if (found := other.tenants.get(tenant.name))}
            tenant.active_elsewhere = sum(usage.active for usage in theirs.values())
            for (unit, bucket), (replica, usage) in product(enumerate(_buckets(tenant)), theirs.items()):
                if bucket:
                    spent = self._newly_spent(tenant.name, replica, usage, unit, bucket, now)
                    self._charge(bucket, spent, now)
        self._seen = {replica: other.tenants for replica, other in others.items()}

    def estimate_without_peers(self, replicas: int, now: float) -> None:
        """Out of touch, assume that every other replica sees as much of a tenant as this one."""
        self._seen = None
        for tenant in self._limited():
            cap = tenant.max_concurrency or 0
            tenant.active_elsewhere = cap - math.ceil(cap / replicas)
            for bucket in filter(None, _buckets(tenant)):
                self._charge(bucket, self._latest.get(bucket, 0.0) * (replicas - 1), now)

    def _newly_spent(
        self, tenant: str, replica: str, usage: TenantUsage, unit: int, bucket: TokenBucket, now: float
    ) -> float:
        level = usage.level[unit]
        if level is None:
            return 0.0
        if self._seen is None:  # Its total covers a time that we know nothing of, so take its level.
            return max(0.0, bucket.level(now) - level)
        if replica not in self._seen:  # It is new or back: charge only the gap between the two levels.
            return max(0.0, min(usage.spent[unit], bucket.level(now) - level))
        before = self._seen[replica].get(tenant)
        return usage.spent[unit] - (before.spent[unit] if before else 0)

    def _own_spending(self, bucket: TokenBucket | None) -> float:
        if bucket is None:
            return 0.0
        own = round(bucket.spent - self._charged.get(bucket, 0.0), 3)
        self._latest[bucket], self._own[bucket] = own - self._own.get(bucket, 0.0), own
        return own

    def _charge(self, bucket: TokenBucket, amount: float, now: float) -> None:
        if amount:
            bucket.spend(amount, now)
            self._charged[bucket] = self._charged.get(bucket, 0.0) + amount

    def _limited(self) -> list[Tenant]:
        return [t for t in self._registry.tenants.values() if t.max_concurrency or t.requests or t.tokens]


def _buckets(tenant: Tenant) -> tuple[TokenBucket | None, TokenBucket | None]:
    return tenant.requests, tenant.tokens
