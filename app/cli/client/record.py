"""What became of one request, as its client saw it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    OK = "ok"
    REJECTED = "rejected"  # The server said that it is full, or that the caller is over a limit.
    HTTP_ERROR = "http_error"
    TIMEOUT = "timeout"
    CONNECTION_ERROR = "connection_error"  # No reply began.
    MALFORMED = "malformed"
    CUT_SHORT = "cut_short"  # A reply began with 200 and never finished.
    CANCELLED = "cancelled"  # The client itself was interrupted.


@dataclass(slots=True)
class Record:
    """Times are in seconds. `start` is on `time.monotonic`'s clock, and the others count from it."""

    start: float
    outcome: Outcome = Outcome.CANCELLED
    duration: float = 0.0
    time_to_first_token: float | None = None  # Only a stream has one.
    time_to_last_token: float | None = None
    longest_gap: float = 0.0  # Between two events with output.
    lag: float = 0.0  # How much later than planned it was sent.
    label: str = ""
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)  # The response's, with names in lower case.
    id: str | None = None
    text: str = ""
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: str | None = None
    outputs: int = 0  # Events that carried output.
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    dimensions: int | None = None  # Of the first embedding.
    error: str = ""
    code: str | int | None = None  # The error's.
    body: str = ""  # The raw reply or event that made it a failure.

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def output_tokens(self) -> int:
        """The server's count, or else an estimate: one token for each event."""
        return self.outputs if self.completion_tokens is None else self.completion_tokens

    @property
    def time_per_token(self) -> float | None:
        if self.time_to_first_token is None or self.time_to_last_token is None or self.outputs < 2:
            return None
        return (self.time_to_last_token - self.time_to_first_token) / max(1, self.output_tokens - 1)

    @property
    def retry_after(self) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            try:
                seconds = float(self.headers[name]) * unit
            except (KeyError, ValueError):
                continue
            if 0 <= seconds < float("inf"):
                return seconds
        return None
