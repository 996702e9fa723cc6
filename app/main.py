"""Wiring. `uvicorn app.main:app` serves the same app as `tidegate serve`, from the same settings."""

import asyncio
import contextlib
import ipaddress
import logging
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from importlib.metadata import version

from fastapi import FastAPI

from app.accounting.books import Books
from app.admission.semaphore import Admission
from app.api.admin import admin_routes
from app.api.console import console_routes
from app.api.errors import handle_errors
from app.api.front import Front
from app.api.inference import declare_inference_routes
from app.api.models import model_routes
from app.api.probes import probe_routes
from app.api.reload import Reloader
from app.api.shutdown import Shutdown
from app.balancing.balancer import Balancer
from app.cluster.join import join_cluster
from app.router.continuation_probe import ContinuationProber
from app.router.interrupts import Watch
from app.router.lifecycle import Router
from app.settings import Settings, SettingsError, load_settings
from app.telemetry.cluster import ClusterGauges
from app.telemetry.exposition import expose_metrics
from app.telemetry.load import LoadReport
from app.telemetry.logs import RequestLog, configure_logging
from app.telemetry.runtime import Reloads, RuntimeSeries
from app.telemetry.tracing import NO_FASTAPI_TELEMETRY, tracing
from app.tenants.directory import Directory
from app.upstream.discovery import Discovery
from app.upstream.monitor import Monitor
from app.upstream.webhook import post_load_reports
from app.workers.fleet import Fleet
from app.workers.open_files import OpenFiles, raise_open_file_limit
from app.workers.roster import Roster
from app.workers.unserved import Unserved

LONGEST_TICK = 0.2

log = logging.getLogger("tidegate")


def create_app(
    settings: Settings, reload: Callable[[], Settings] | None = None, *, demo: bool = False
) -> FastAPI:
    fleet, watch = Fleet(settings), Watch()
    admission, monitor = Admission(fleet, Balancer()), Monitor(fleet)
    router = Router(Books(), Directory(settings), fleet, admission, monitor, watch)
    member = join_cluster(router)
    request_log = RequestLog(enabled=lambda: fleet.settings.log_level in ("debug", "info"))
    load_report, shutdown = LoadReport(router), Shutdown(fleet, watch)
    roster, reloads = Roster(fleet), Reloads()
    discovery, reloader = Discovery(fleet, roster), Reloader(router, roster, reload, reloads)
    router.books.observers.append(request_log)
    watch.on_tick.append(fleet.refresh)  # Back-offs, breakers and slow starts run out with time.
    watch.on_tick.append(admission.review)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        _warn_if_open(settings)
        fleet.listeners += OpenFiles(fleet, raise_open_file_limit()), Unserved(fleet)
        roster.apply()
        with shutdown.on_signals(), reloader.on_sighup():
            async with (
                tracing(router),
                discovery,
                monitor,
                member or contextlib.nullcontext(),
                ContinuationProber(fleet, admission, monitor),
                _in_background(watch.run(lambda: _tick(fleet.settings))),
                _in_background(post_load_reports(fleet, load_report)),
                _in_background(reloader.run()),
            ):
                yield
        request_log.flush()

    app = Front(
        title="Tidegate",
        version=version("tidegate"),
        summary="An OpenAI-compatible gateway for self-hosted LLM servers.",
        lifespan=lifespan,
        redirect_slashes=False,
        redoc_url=None,
        telemetry=NO_FASTAPI_TELEMETRY,
    )
    app.state.router, app.state.request_log, app.state.discovery = router, request_log, discovery
    handle_errors(app)
    app.dispatch_directly(declare_inference_routes(app, router), settings.cors_origins)
    app.include_router(model_routes(router))
    app.include_router(probe_routes(fleet, shutdown.is_ready, load_report))
    if settings.admin_key:
        app.include_router(admin_routes(router, roster, reloads, shutdown.is_ready))
        app.include_router(console_routes(fleet, demo=demo))
    registry = expose_metrics(app, router)
    registry.register(RuntimeSeries(roster, reloads, shutdown.is_ready))
    if member:
        registry.register(ClusterGauges(member, fleet))
    return app


def _tick(settings: Settings) -> float:
    """How often time limits are checked: often enough for the shortest of them."""
    limits = (
        settings.stall_timeout,
        settings.response_timeout,
        settings.heartbeat_interval or LONGEST_TICK * 4,
    )
    return max(0.005, min(LONGEST_TICK, min(limits) / 4))


@contextlib.asynccontextmanager
async def _in_background(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.result())  # A crash is logged at once.
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


def _warn_if_open(settings: Settings) -> None:
    try:
        private = ipaddress.ip_address(settings.host).is_loopback
    except ValueError:
        private = settings.host == "localhost"
    if not (private or settings.api_keys or settings.tenants):
        log.warning("listening beyond loopback with no client keys; set TIDEGATE_API_KEYS")


def __getattr__(name: str) -> FastAPI:
    """Builds `app` on first use, so that importing this module reads no settings."""
    if name != "app":
        raise AttributeError(name)
    configure_logging()
    try:
        settings = load_settings()
        configure_logging(settings.log_level)
        app = globals()["app"] = create_app(settings, load_settings)
    except SettingsError as error:
        sys.exit(f"tidegate: {error}")
    return app
