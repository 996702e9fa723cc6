"""The admin API. What it changes is local to this process, and ends with it."""

from collections.abc import Callable

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from app.api.admin.guard import guarded_route
from app.api.admin.limits import add_limit_routes
from app.api.admin.overview import add_overview_routes
from app.api.admin.workers import add_worker_routes
from app.errors import NotFound
from app.router.lifecycle import Router
from app.telemetry.activity import Activity
from app.telemetry.runtime import Reloads
from app.workers.roster import Roster


def admin_routes(router: Router, roster: Roster, reloads: Reloads, is_ready: Callable[[], bool]) -> APIRouter:
    activity = Activity()
    router.books.observers.append(activity)
    router.on_attempt.append(activity.attempted)
    routes = APIRouter(
        prefix="/admin",
        tags=["admin"],
        route_class=guarded_route(router.fleet),
        dependencies=[Depends(HTTPBearer(scheme_name="AdminKey", auto_error=False))],  # For OpenAPI.
    )
    add_overview_routes(routes, router, roster, activity, reloads, is_ready)
    add_worker_routes(routes, router.fleet, roster)
    add_limit_routes(routes, router.fleet, roster)

    @routes.api_route("/{rest:path}", methods=_METHODS, include_in_schema=False)
    async def no_such_route() -> None:
        """Behind the key too, so that without it every path and method looks the same."""
        raise NotFound("No admin route has this path and method. GET /docs lists them.")

    return routes


_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
