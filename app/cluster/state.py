"""What replicas keep in Redis. This is a stored format: a change needs a new version in `PREFIX`."""

import msgspec

PREFIX = "tidegate:v1"
REPLICAS_KEY = f"{PREFIX}:replicas"  # A hash: replica id to `Standing`, as JSON.
NEWS_CHANNEL = f"{PREFIX}:news"  # A replica's id, when the others should look at once.
RESPONSE_KEY = f"{PREFIX}:response:{{}}"  # [tenant, model, worker URL], as JSON.

OVERALL = "*"  # The resource that stands for MAX_CONCURRENCY. The others are worker URLs.


class Stake(msgspec.Struct, gc=False):
    """One replica's part in one resource."""

    total: int
    using: int
    need: int
    ask: int
    held: int = 0  # Set by Redis. All replicas' together exceed `total` only if they were cut off.


class Spending(msgspec.Struct, gc=False):
    """One tenant at one replica. The pairs are requests and tokens."""

    active: int
    spent: tuple[float, float]  # Since the replica started.
    level: tuple[float | None, float | None]  # What is left of the minute's allowance.


class Standing(msgspec.Struct):
    sequence: int
    stakes: dict[str, Stake] = {}
    tenants: dict[str, Spending] = {}
    expires: float = 0.0  # Set by Redis, by its own clock.
