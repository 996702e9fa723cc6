"""The document behind `GET /load`. Its totals only grow, so a reader that misses one loses nothing."""

import uuid
from collections.abc import Callable
from typing import Any

from app.telemetry.snapshot import Snapshot


class LoadReport:
    def __init__(self, sample: Callable[[], Snapshot]) -> None:
        self._sample = sample
        self._instance = uuid.uuid4().hex  # Totals start again with each process.

    def __call__(self) -> dict[str, Any]:
        snapshot = self._sample()
        models = {model: _model(snapshot, model) for model in snapshot.pools}
        return {"instance": self._instance, "time": snapshot.time, "models": models}


def _model(snapshot: Snapshot, model: str) -> dict[str, Any]:
    pool, account = snapshot.pools[model], snapshot.accounts[model]
    requests, tokens = account.throughput
    return {
        "capacity": {
            "workers": pool.workers,
            "slots": min(pool.slots, snapshot.max_concurrency or pool.slots),
        },
        "pending": {"running": pool.running, "queued": pool.queued, "tokens": account.pending_tokens},
        "totals": {
            outcome: {"requests": count, "tokens": account.workload[outcome]}
            for outcome, count in account.requests.items()
        },
        "throughput": {"requests_per_second": round(requests, 3), "tokens_per_second": round(tokens, 1)},
        "estimated_wait_seconds": round(pool.estimated_wait, 3),
    }
