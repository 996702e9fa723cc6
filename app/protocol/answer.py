"""A streamed chat or text completion, as the client has received it, across every worker that wrote it.

It is whole once every choice has a real finish reason. Neither status 200 nor `[DONE]` proves that.
"""

from typing import Any

import msgspec

from app.errors import Disconnected
from app.protocol import codec, sse
from app.protocol.endpoints import CHAT
from app.protocol.replies import ABORTED, ErrorInReply, Garbled, Usage, read_usage
from app.protocol.request import Request
from app.protocol.splice import Splice

MAX_TRANSCRIPT_BYTES = 2**20

_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")


class _Delta(msgspec.Struct, gc=False):
    role: Any = None
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None
    function_call: Any = None
    refusal: Any = None
    audio: Any = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    text: Any = None
    finish_reason: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    timings: Any = None
    error: Any = None
    message: Any = None


_read_chunk = codec.Reader(_Chunk).read
_read_plain_chunk = msgspec.json.Decoder(_Chunk).decode


def _checked(data: bytes) -> _Chunk:
    """Raises unless the event is a part of the answer."""
    try:
        chunk = _read_chunk(data)
    except ValueError:
        chunk = None
    if chunk is None:
        raise Garbled("The worker sent an event that is not a completion chunk.", data)
    if chunk.error or (chunk.message and chunk.choices is None):
        raise ErrorInReply(data)
    for choice in chunk.choices or ():
        if choice.finish_reason and choice.finish_reason in ABORTED:
            raise Disconnected("The worker aborted the answer.")
    return chunk


class Answer:
    def __init__(self, request: Request, obstacle: str | None) -> None:
        self.obstacle = obstacle  # Why it cannot be continued. While there is one, no transcript is kept.
        self.outputs = 0  # Events that carried output: the estimate of its tokens.
        self.blank_outputs = 0  # How many of the last ones were only whitespace.
        self.usage: Usage | None = None
        self.done = False  # The worker sent `[DONE]`.
        self.splice: Splice | None = None
        self.response_id: str | None = None  # Under which the worker stores it, if it does.
        self._request = request
        self._wants_usage = request.wants_usage
        self._usage_sent = False
        self._first: bytes | None = None
        self._transcript = bytearray()
        self._introduced: set[int | None] = set()
        self._seen: set[int | None] = set()
        self._finished: set[int | None] = set()

    @property
    def whole(self) -> bool:
        finished = len(self._finished)
        # Ollama ignores `n`, so its `[DONE]` has the last word on how many choices there are.
        return 0 < finished == len(self._seen) and (self.done or finished >= self._request.choices)

    @property
    def text(self) -> str:
        return self._transcript.decode(errors="surrogatepass")

    def accept(self, name: bytes, data: bytes) -> bytes:
        """Take one event from the worker and return what the client gets for it."""
        if name == b"error":
            raise ErrorInReply(data)
        if data[:1] != b"{" and data.strip() in (sse.DONE, b""):
            self.done = self.done or sse.DONE in data
            return b""
        # Whatever can fail comes first: the transcript must hold nothing that the client does not get.
        chunk = _checked(data)
        if self.splice is None:
            return self._enter(name, data, chunk)
        return b"".join([self._enter(name, event, _checked(event)) for event in self.splice.rewrite(data)])

    def accept_token(self, data: bytes) -> bool:
        """Take the event if it is ordinary output, which the client gets as it is. Else change nothing."""
        if self.splice or self._finished:
            return False
        try:
            chunk = _read_plain_chunk(data)
        except (ValueError, RecursionError):
            return False
        if chunk.error or chunk.usage or chunk.timings:
            return False
        choices = chunk.choices
        if choices is None or len(choices) != 1 or choices[0].finish_reason:
            return False
        self._note(choices[0])
        return True

    def rejoin(self, carried_tokens: int = 0) -> None:
        """Expect the following events from another worker, whose prompt ends in `carried_tokens` of ours."""
        self.done = False
        self.usage = None
        if carried_tokens:  # It may be a tokenizer's count, which is better than ours.
            self.outputs = carried_tokens + self.blank_outputs
        if self._first is not None:
            self.splice = Splice(self._identity(), self.text, self._introduced, carried_tokens)

    def finish_at_limit(self, tokens: int) -> bytes:
        """The finish event of an answer whose worker died with no tokens left to ask for."""
        self.splice = None
        self.usage = Usage(self.usage.input if self.usage else self._request.prompt.tokens, tokens)
        empty: dict[str, Any] = {"delta": {}} if self._request.endpoint is CHAT else {"text": ""}
        choice = {"index": 0, **empty, "logprobs": None, "finish_reason": "length"}
        return self.accept(b"", codec.dumps(self._identity() | {"choices": [choice]}))

    def closing(self) -> bytes:
        """What ends a whole answer, including the usage that its worker did not live to send."""
        if not self._wants_usage or self._usage_sent or self.done:
            return sse.encode(sse.DONE)
        prompt, output = self.usage or (self._request.prompt.tokens, self.outputs)
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        last = self._identity() | {"choices": [], "usage": usage}
        return sse.encode(codec.dumps(last)) + sse.encode(sse.DONE)

    def _enter(self, name: bytes, data: bytes, chunk: _Chunk) -> bytes:
        if not self._seen:
            self._first = data
        for choice in chunk.choices or ():
            self._note(choice)
        if chunk.usage or chunk.timings:
            data = self._note_usage(chunk, data)
        return sse.encode(data, name) if data else b""

    def _note(self, choice: _Choice) -> None:
        self._seen.add(choice.index)
        if choice.finish_reason:
            self._finished.add(choice.index)
        delta = choice.delta
        text = choice.text if delta is None else delta.content
        if delta is not None:
            if delta.role:
                self._introduced.add(choice.index)
            if delta.tool_calls or delta.function_call:
                return self._opaque_output("tool_call")
            if delta.reasoning or delta.reasoning_content:
                return self._opaque_output("reasoning")
            if delta.refusal or delta.audio:
                return self._opaque_output("not_text")
        if not text:
            if choice.finish_reason and not self.outputs and self._request.choices > 1:
                self.outputs = 1  # Another worker would answer this choice again.
            return None
        if type(text) is not str:
            return self._opaque_output("not_text")
        if self.obstacle is None:
            self._transcript += text.encode("utf-8", "surrogatepass")
            if len(self._transcript) > MAX_TRANSCRIPT_BYTES:
                return self._opaque_output("transcript_too_long")
            if ">" in text and delta is not None and self._thinks_aloud(4 * len(text)):
                return self._opaque_output("reasoning")
            self.blank_outputs = self.blank_outputs + 1 if text.isspace() else 0
        self.outputs += 1
        return None

    def _thinks_aloud(self, fresh_bytes: int) -> bool:
        """With no reasoning parser the think block comes as content, and chat templates rewrite it."""
        tail = self._transcript[-fresh_bytes - len(b"</think>") :]
        return b"</think>" in tail or self._transcript[:32].lstrip().startswith(b"<think>")

    def _opaque_output(self, obstacle: str) -> None:
        self.outputs += 1
        if self.obstacle is None:
            self.obstacle = obstacle
            self._transcript = bytearray()

    def _note_usage(self, chunk: _Chunk, data: bytes) -> bytes:
        usage = read_usage(chunk.usage, chunk.timings)
        if usage and self.splice and not chunk.usage:
            usage = self.splice.as_one_worker(usage)
        self.usage = usage or self.usage
        if not chunk.usage:
            return data
        if self._wants_usage:
            self._usage_sent = bool(usage and self._finished)
            return data
        if not chunk.choices:
            return b""
        fields = _members(data)
        return codec.dumps(fields) if fields.pop("usage", None) else data

    def _identity(self) -> dict[str, Any]:
        first = _members(self._first or b"{}")
        return {key: first[key] for key in _IDENTITY if key in first}


def _members(event: bytes) -> codec.Fields:
    """None of them, if one that nothing had read so far is not valid text."""
    try:
        return codec.split_fields(event)
    except (ValueError, RecursionError):
        return {}
