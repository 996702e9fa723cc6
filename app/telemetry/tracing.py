"""Turns tracing on if the standard OTEL_* variables ask for it. Otherwise the SDK is not even imported."""

import logging
import os
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from fastapi.telemetry import TelemetryConfig

from app.runtime import Clock

if TYPE_CHECKING:
    from app.telemetry.spans import Spans

# FastAPI would trace probes and scrapes, and never sees an inference request.
NO_FASTAPI_TELEMETRY = TelemetryConfig(
    tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False
)
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}

log = logging.getLogger("tidegate")


def start_tracing(clock: Clock) -> "Spans | None":
    """A fault in the set-up is told, and the gateway serves without traces."""
    if not (names := _exporter_names()):
        return None
    try:
        from app.telemetry.spans import Spans

        spans = Spans([_exporter_class(name)() for name in names], clock)
    except Exception as error:
        missing = isinstance(error, ImportError) and "it needs the extra: pip install 'tidegate[otel]'"
        log.warning("tracing is off", extra={"cause": missing or str(error)})
        return None
    log.info("tracing is on", extra={"exporters": names})
    return spans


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


def _exporter_class(name: str) -> Any:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry.load()
    raise LookupError(f"no exporter {name!r} is installed; tidegate[otel] brings otlp over http/protobuf")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
