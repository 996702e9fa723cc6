"""Reads a reply into its record. No I/O.

It does not use the gateway's `Answer`: a client that measures the gateway must not share its mistakes.
An answer is whole once every choice has a real finish reason; neither 200 nor `[DONE]` proves that.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from app.cli.client.record import Outcome, Record
from app.protocol import fastjson
from app.protocol.replies import ABORTED, read_error

KEPT_BODY_BYTES = 64 * 1024

Listener = Callable[[str, str], None]  # Gets each new piece of reasoning and of text.


class Failed(Exception):
    def __init__(
        self, outcome: Outcome, error: str, body: bytes = b"", code: str | int | None = None
    ) -> None:
        self.outcome, self.error, self.code = outcome, error, code
        self.body = body[:KEPT_BODY_BYTES].decode(errors="replace")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Message | None = None
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Embedding(Struct, gc=False):
    embedding: list[float] | str | None = None


class _Reply(Struct, gc=False):
    id: Any = None
    choices: list[_Choice] | None = None
    data: list[_Embedding] | None = None
    usage: _Usage | None = None
    error: Any = None
    message: Any = None


_read_reply = fastjson.Reader(_Reply).read


def complaint(status: int, body: bytes, *, begun: bool = False) -> Failed:
    """An error reply or, with status 200, an error inside a reply."""
    said = read_error(body)
    meant = said.status if status == 200 else status
    page = said.message.startswith("<")
    # A proxy's HTML 503, like `no_worker_available`, is an outage and not a full fleet.
    full = meant == 429 or (meant == 503 and not page and said.code != "no_worker_available")
    full = full or said.code == "resource_exhausted" or said.message == "Model is overloaded"
    other = Outcome.CUT_SHORT if status == 200 else Outcome.HTTP_ERROR
    error = "an HTML page" if page else said.message[:2000] or "an error with no message"
    return Failed(Outcome.REJECTED if full and not begun else other, error, body, said.code)


class Reading:
    __slots__ = ("_calls", "_listener", "_open", "_reasoning", "_record", "_text", "done")

    def __init__(self, record: Record, listener: Listener | None = None) -> None:
        self.done = False  # `[DONE]` has come.
        self._record = record
        self._listener = listener
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, dict[str, Any]] = {}
        self._open: dict[int | None, bool] = {}  # For each choice, whether it still lacks a finish reason.

    @property
    def whole(self) -> bool:
        return bool(self._open) and not any(self._open.values())

    def event(self, name: bytes, data: bytes, elapsed: float) -> None:
        record = self._record
        if name == b"error":
            raise complaint(200, data, begun=record.outputs > 0)
        if data[:1] != b"{" and data.strip() in (b"[DONE]", b""):
            self.done = self.done or b"[DONE]" in data
            return
        for choice in self._parse(data).choices or ():
            if self._take(choice, data):
                record.outputs += 1
                if record.time_to_last_token is None:
                    record.time_to_first_token = elapsed
                elif elapsed - record.time_to_last_token > record.longest_gap:
                    record.longest_gap = elapsed - record.time_to_last_token
                record.time_to_last_token = elapsed

    def unary(self, body: bytes) -> None:
        reply = self._parse(body)
        if reply.data and (vector := reply.data[0].embedding):
            packed = isinstance(vector, str)  # Base64 of 32-bit floats.
            self._record.dimensions = len(vector) * 3 // 16 if packed else len(vector)
        elif not reply.choices:
            raise Failed(Outcome.MALFORMED, "the reply has no choices and no embeddings", body)
        for choice in reply.choices or ():
            self._take(choice, body)

    def close(self) -> None:
        """Puts what has come, whole or not, in the record."""
        self._record.text = "".join(self._text)
        self._record.reasoning = "".join(self._reasoning)
        self._record.tool_calls = list(self._calls.values())

    def _parse(self, data: bytes) -> _Reply:
        record = self._record
        try:
            reply = _read_reply(data)
        except ValueError:
            raise Failed(Outcome.MALFORMED, "the reply is not JSON", data) from None
        if reply is None:
            raise Failed(Outcome.MALFORMED, "the reply is not in OpenAI's shape", data)
        if reply.error or (reply.message and reply.choices is None):
            raise complaint(200, data, begun=record.outputs > 0)
        if record.id is None and isinstance(reply.id, str):
            record.id = reply.id
        usage = reply.usage
        if usage and (usage.prompt_tokens or usage.completion_tokens):  # Ollama sends zeros along the way.
            record.prompt_tokens, record.completion_tokens = usage.prompt_tokens, usage.completion_tokens
            if usage.prompt_tokens_details:
                record.cached_tokens = usage.prompt_tokens_details.cached_tokens
        return reply

    def _take(self, choice: _Choice, data: bytes) -> bool:
        """Whether it carried output. Only the first choice's is kept."""
        message = choice.delta or choice.message
        text, reasoning, calls = choice.text, None, None
        if message is not None:
            text, calls = message.content, message.tool_calls
            reasoning = message.reasoning or message.reasoning_content
        if not choice.index:
            if text:
                self._text.append(text)
            if reasoning:
                self._reasoning.append(reasoning)
            if calls:
                self._add_calls(calls)
            if self._listener and (text or reasoning):
                self._listener(reasoning or "", text or "")
        if choice.finish_reason:
            self._record.finish_reason = choice.finish_reason
            if choice.finish_reason in ABORTED:
                raise Failed(Outcome.CUT_SHORT, "the server aborted the answer", data)
            self._open[choice.index] = False
        elif choice.index not in self._open:
            self._open[choice.index] = True
        return bool(text or reasoning or calls)

    def _add_calls(self, parts: list[_ToolCall]) -> None:
        for position, part in enumerate(parts):
            blank = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            call = self._calls.setdefault(position if part.index is None else part.index, blank)
            call["id"] = part.id or call["id"]
            if part.function:
                arguments = part.function.arguments or ""
                call["function"]["name"] += part.function.name or ""
                call["function"]["arguments"] += (
                    arguments if isinstance(arguments, str) else fastjson.dumps(arguments).decode()
                )
