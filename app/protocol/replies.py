"""What a worker's reply says, in whichever shape its engine says it."""

from typing import Any, NamedTuple

import msgspec

from app.errors import Disconnected
from app.protocol import codec
from app.protocol.endpoints import Endpoint

MAX_REPLY_BYTES = 256 * 2**20
ABORTED = ("abort", "error")  # Finish reasons that mean "not finished".


class Usage(NamedTuple):
    input: int
    output: int


class Complaint(NamedTuple):
    """An error body, nested, flat, a string or plain text, in one shape."""

    message: str
    status: int | None = None  # The status that the body itself claims.
    type: str | None = None
    param: str | None = None
    code: str | int | None = None


class ErrorInReply(Exception):
    """A reply with status 200 holds an error. The worker's dialect says what it means."""

    def __init__(self, body: bytes) -> None:
        self.body = body


class Garbled(Exception):
    """A reply is not what it has to be. The body is kept for the log."""

    def __init__(self, problem: str, body: bytes) -> None:
        self.problem = problem
        self.body = body


def read_complaint(body: bytes) -> Complaint:
    try:
        outer = codec.loads(body)
    except ValueError:
        outer = None
    if not isinstance(outer, dict):
        return Complaint(body.decode(errors="replace").strip())
    inner = outer.get("error")
    error = inner if isinstance(inner, dict) else outer
    message = inner if isinstance(inner, str) else error.get("message") or error.get("detail") or ""
    code, param, kind = error.get("code"), error.get("param"), error.get("type") or error.get("error_type")
    claimed = code if isinstance(code, int) else error.get("http_status_code")
    return Complaint(
        message if isinstance(message, str) else codec.dumps(message).decode(),
        claimed if isinstance(claimed, int) and 400 <= claimed < 600 else None,
        kind if isinstance(kind, str) else None,
        param if isinstance(param, str) else None,
        code if isinstance(code, str | int) else None,
    )


def read_usage(usage: Any, timings: Any = None) -> Usage | None:
    """From OpenAI's `usage`, else from the `timings` that llama.cpp adds to its last event."""
    found = None
    if isinstance(usage, dict):
        found = Usage(_count(usage, "prompt_tokens"), _count(usage, "completion_tokens"))
    elif isinstance(timings, dict):
        found = Usage(
            _count(timings, "prompt_n") + _count(timings, "cache_n"), _count(timings, "predicted_n")
        )
    return found if found and any(found) else None  # Ollama puts zeros on every event of a completion.


def _count(figures: dict[str, Any], name: str) -> int:
    value = figures.get(name)
    return value if isinstance(value, int) and 0 < value < 2**40 else 0


class _Choice(msgspec.Struct, gc=False):
    finish_reason: Any = None


_CHOICES = codec.Reader(list[_Choice])


def check_unary(endpoint: Endpoint, body: bytes) -> Usage | None:
    """Raise unless `body` is a whole answer."""
    try:
        fields = codec.split_fields(body)
        result = fields.get(endpoint.result_field)
        if result is None or (len(result) == 4 and bytes(result) == b"null"):
            if "error" in fields or "message" in fields:
                raise ErrorInReply(body)
            raise Garbled(f"The worker's reply has no `{endpoint.result_field}`.", body)
        if "error" in fields and codec.loads(fields["error"]):
            raise ErrorInReply(body)
        if endpoint.result_field == "choices":
            for choice in _CHOICES.read(result) or ():
                if choice.finish_reason in ABORTED:
                    raise Disconnected("The worker aborted the answer.")
        return read_usage(codec.loads(fields["usage"])) if "usage" in fields else None
    except (ValueError, RecursionError):
        raise Garbled("The worker's reply is not a JSON object.", body) from None
