"""Turns tracing on if the standard OTEL_* variables ask for it. Otherwise the SDK is not even imported."""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import AsyncIterator
from importlib.metadata import entry_points

from fastapi.telemetry import TelemetryConfig

from app.router.lifecycle import Router

LAST_EXPORT = 2.0  # A dead collector must not hold up the exit.

# FastAPI would trace probes and scrapes, and never sees an inference request.
NO_FASTAPI_TELEMETRY: TelemetryConfig = {
    "tracing": False,
    "metrics": False,
    "logs": False,
    "operation_spans": False,
    "auto_configure": False,
}
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}

log = logging.getLogger("tidegate")


@contextlib.asynccontextmanager
async def tracing(router: Router) -> AsyncIterator[None]:
    """A fault in the set-up is told, and the gateway serves without traces."""
    spans = None
    if names := _exporter_names():
        try:
            from app.telemetry.spans import Spans

            spans = Spans(router.fleet, [_exporter_class(name)() for name in names])
        except ImportError:
            log.warning("tracing is off", extra={"cause": "it needs the extra: pip install 'tidegate[otel]'"})
        except Exception as error:
            log.warning("tracing is off", extra={"cause": str(error)})
    if spans is None:
        yield
        return
    router.books.observers.append(spans)
    router.on_attempt.append(spans.attempted)
    log.info("tracing is on", extra={"exporters": names})
    try:
        yield
    finally:
        flushing = threading.Thread(target=spans.provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, LAST_EXPORT)


def _exporter_names() -> list[str]:
    """The SDK's own default is to export to localhost. Here an endpoint or an exporter must be named."""
    if _variable("SDK_DISABLED") == "true":
        return []
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    named = _variable("TRACES_EXPORTER") or ("otlp" if endpoint else "")
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL")
    otlp = _OTLP.get(protocol or "http/protobuf", f"otlp over {protocol}")
    names = dict.fromkeys(name.strip() for name in named.split(","))
    return [otlp if name == "otlp" else name for name in names if name not in ("", "none")]


def _exporter_class(name: str) -> type:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: type = entry.load()
        return exporter
    raise LookupError(f"no exporter {name!r} is installed; tidegate[otel] brings otlp over http/protobuf")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
