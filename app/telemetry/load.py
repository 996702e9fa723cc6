"""The document behind `GET /load`. Its totals only grow, so a reader that misses one loses nothing."""

import time
import uuid
from time import monotonic
from typing import Any

from app.router.lifecycle import Router
from app.workers.fleet import Pool


class LoadReport:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._instance = uuid.uuid4().hex  # Totals start again with each process.

    def __call__(self) -> dict[str, Any]:
        models = {model: self._model(pool) for model, pool in self._router.fleet.pools.items()}
        return {"instance": self._instance, "time": time.time(), "models": models}

    def _model(self, pool: Pool) -> dict[str, Any]:
        now, router = monotonic(), self._router
        account, room = router.books.accounts[pool.model], router.admission.room(pool)
        requests, tokens = account.throughput(now)
        cap = router.fleet.settings.max_concurrency
        full = not room.free_workers() or (cap is not None and len(router.admission.holders) >= cap)
        return {
            "capacity": {"workers": len(pool.serving), "slots": min(pool.slots, cap or pool.slots)},
            "pending": {"running": len(room.holders), "queued": room.depth, "tokens": account.pending_tokens},
            "totals": {
                outcome: {"requests": count, "tokens": account.workload[outcome]}
                for outcome, count in account.requests.items()
            },
            "throughput": {"requests_per_second": round(requests, 3), "tokens_per_second": round(tokens, 1)},
            "estimated_wait_seconds": round(room.expected_wait(None, now), 3) if full else 0.0,
        }
