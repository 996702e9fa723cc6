"""Everything that a console shows, in one document, and the path that one request took."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter

from app.api.admin.views import view_fleet
from app.errors import NotFound
from app.router.lifecycle import Router
from app.telemetry.activity import Activity, Totals
from app.telemetry.runtime import Reloads
from app.workers.fleet import Pool
from app.workers.roster import Roster


def add_overview_routes(
    routes: APIRouter,
    router: Router,
    roster: Roster,
    activity: Activity,
    reloads: Reloads,
    is_ready: Callable[[], bool],
) -> None:
    started = time.time()

    def model(pool: Pool, totals: Totals) -> dict[str, Any]:
        room, account = router.admission.room(pool), router.books.accounts[pool.model]
        return {
            "name": pool.model,
            "workers": len(pool.serving),
            "slots": pool.slots,
            "running": len(room.holders),
            "queued": room.depth,
            "queue_size": router.admission.door.queue_size(pool),
            "totals": {"requests": dict(account.requests), **asdict(totals)},
        }

    @routes.get("/overview", summary="Workers, models, and the latest failures and migrations")
    async def overview() -> dict[str, Any]:
        """Totals count from `started`, so a rate is the difference between two reads."""
        settings, totals = router.fleet.settings, activity.totals()
        return {
            "time": time.time(),
            "started": started,
            "ready": is_ready(),
            "client_keys": bool(settings.api_keys or settings.tenants),
            "reload_problem": reloads.problem,
            **view_fleet(router.fleet, roster).model_dump(),
            "models": [model(pool, totals[pool.model]) for pool in router.fleet.pools.values()],
            "failures": list(activity.failures),
            "migrations": list(activity.migrations),
        }

    @routes.get("/requests/{request_id:path}", summary="The workers that have served a request")
    async def read_request(request_id: str) -> dict[str, Any]:
        """By its `x-request-id`, while it runs and shortly after."""
        if found := activity.request(request_id):
            return found
        raise NotFound("This replica has no running or recent request with this id.")
