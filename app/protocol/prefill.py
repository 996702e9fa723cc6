"""Continuing a half-written answer by giving it to another worker as the start of its own."""

from typing import Any

from msgspec import Raw

from app.protocol import fastjson
from app.protocol.endpoints import CHAT
from app.protocol.request import Request

# A grammar starts again at its root on every engine, so the rest would not fit the part delivered.
_GRAMMARS = frozenset(
    (
        *("structured_outputs", "structural_tag", "grammar", "json_schema", "regex", "ebnf", "format"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "guided_structural_tag"),
    )
)
_FREE_TOOL_CHOICES = (None, "auto", "none")
_CHOICE_COUNTS = ("n", "n_cmpl", "best_of")


def obstacle_in(request: Request) -> str | None:
    """What in the request itself rules continuation out."""
    get = request.get
    several = any(get(field) not in (None, 1) for field in _CHOICE_COUNTS if field in request.fields)
    if several or request.prompt.batch > 1 or get("use_beam_search"):
        return "several_choices"
    response_format = get("response_format")
    if (
        (response_format and response_format != {"type": "text"})
        or any(get(field) not in (None, "") for field in _GRAMMARS.intersection(request.fields))
        or get("tool_choice") not in _FREE_TOOL_CHOICES
        or get("function_call") not in _FREE_TOOL_CHOICES
    ):
        return "grammar"
    return "prompt_shape" if get("echo") else None


class Prefill:
    """The request's prompt, ready to have delivered text added. Raises ValueError if it cannot be.

    `prefills` says whether the first worker took a closing assistant message as the start of its answer
    without being asked to. Engines disagree on that, so it decides what the client has been reading.
    """

    def __init__(self, request: Request, *, prefills: bool) -> None:
        self._request = request  # Not read by `get`: it is too late to tell the client that it is invalid.
        if request.endpoint is not CHAT:
            prompt = fastjson.member(request.fields, "prompt")
            self._start = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
            if not isinstance(self._start, str):
                raise ValueError("the prompt is not text")
            return
        messages = fastjson.member(request.fields, "messages")
        if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
            raise ValueError("there are no messages")
        self._history: list[Any] = messages
        self._last: dict[str, Any] = {"role": "assistant"}
        self._start = ""
        if messages[-1].get("role") == "assistant":
            asked = fastjson.member(request.fields, "continue_final_message")
            self._last = messages.pop()
            self._start = _text_of(self._last.get("content"))
            if not (prefills if asked is None else asked) or self._last.get("tool_calls"):
                raise ValueError("the closing assistant message was not a prefill")
        elif fastjson.member(request.fields, "add_generation_prompt") is False:
            raise ValueError("the answer is not an assistant turn")

    def body(self, prefix: str, tokens: int, limits: dict[str, int | None]) -> bytes:
        """Ask for what follows `prefix`, which is `tokens` long and has no trailing whitespace."""
        request = self._request
        changes: dict[str, Any] = dict(limits)
        for field in request.endpoint.limit_fields:
            if limit := request.count(field):
                changes[field] = max(1, limit - tokens)
        for field in ("min_tokens", "min_new_tokens"):
            if least := request.count(field):
                changes[field] = max(0, least - tokens)
        if request.endpoint is not CHAT:
            return request.rewritten(changes | {"prompt": self._start + prefix})
        messages = [*self._original_history(), self._last | {"content": self._start + prefix}]
        flags = {"continue_final_message": True, "add_generation_prompt": False}
        return request.rewritten({"messages": messages} | changes | flags)

    def _original_history(self) -> list[Any]:
        """The earlier messages in the client's own bytes, so that no number is respelt."""
        originals = fastjson.Reader(list[Raw]).read(self._request.fields["messages"])
        return originals[: len(self._history)] if originals else self._history


def _text_of(content: Any) -> str:
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0].get("text")
    if not isinstance(content, str):
        raise ValueError("the prefill is not text")
    return content
