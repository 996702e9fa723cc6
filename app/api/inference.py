"""The inference routes: one ASGI handler for each row of the endpoint table."""

import asyncio
import logging
from typing import Any

from fastapi import FastAPI, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.exchange import Exchange
from app.api.schemas import openapi_for
from app.errors import GatewayError, verdict
from app.protocol.endpoints import ALL_ENDPOINTS, Endpoint
from app.router.lifecycle import Router

log = logging.getLogger("tidegate")


class InferenceRoute(Response):
    """A response that does the work, which is how a FastAPI route gets at the raw connection."""

    def __init__(self, router: Router, endpoint: Endpoint) -> None:
        super().__init__()
        self._router = router
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        router = self._router
        exchange = Exchange(self._endpoint, scope, receive, send, router.fleet.settings, router.watch)
        try:
            await router.serve(exchange, self._endpoint)
        except (Exception, asyncio.CancelledError) as raised:
            if not isinstance(raised, GatewayError | asyncio.CancelledError):
                log.exception("internal error", extra={"request_id": exchange.request_id})
            await exchange.fail(verdict(raised))

    async def route(self) -> Any:
        return self


def declare_inference_routes(app: FastAPI, router: Router) -> dict[Endpoint, ASGIApp]:
    """Returns the handlers, to be dispatched ahead of FastAPI's middleware."""
    handlers: dict[Endpoint, ASGIApp] = {}
    for endpoint in ALL_ENDPOINTS:
        handler = handlers[endpoint] = InferenceRoute(router, endpoint)
        app.add_api_route(
            endpoint.path,
            handler.route,
            methods=[endpoint.method],
            operation_id=endpoint.name,
            summary=endpoint.summary,
            tags=["inference"],
            openapi_extra=openapi_for(endpoint),
        )
    return handlers
