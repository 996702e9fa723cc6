"""Makes a second worker's events read as the rest of the first worker's stream.

The client keeps the first id and gets no second role. Whitespace that was stripped from the prefix,
and that the model therefore writes again, is dropped. Usage reads as if one worker had served it all.
"""

from collections.abc import Set
from typing import Any

from app.errors import MalformedReply
from app.protocol import codec
from app.protocol.replies import ABORTED, Usage

_OPENING_LENGTH = 32
_SHORTEST_OPENING = 4


class StartedOver(MalformedReply):
    def __init__(self) -> None:
        super().__init__("The worker started the answer again instead of continuing it.")


class Splice:
    def __init__(
        self, identity: dict[str, Any], delivered: str, introduced: Set[int | None], carried_tokens: int
    ) -> None:
        self._identity = identity
        self._introduced = introduced
        self._carried = carried_tokens
        prefix = delivered.strip()
        self._repeat = delivered[len(delivered.rstrip()) :]
        self._awaiting_text = bool(prefix)
        # Events are held for as long as they spell the answer's own opening, which is rarely even one.
        # Text that already repeats itself may well do so again, so there it proves nothing.
        opening = prefix[:_OPENING_LENGTH]
        telling = len(opening) >= _SHORTEST_OPENING and opening[: len(opening) // 2] not in prefix[1:]
        self._opening = opening if telling else ""
        self._held: list[bytes] = []
        self._held_text = ""

    def rewrite(self, data: bytes) -> list[bytes]:
        try:
            event = codec.loads(data)
        except ValueError:
            return [data]
        if not isinstance(event, dict) or event.get("error") or not isinstance(event.get("choices"), list):
            return [data]
        event.update(self._identity)
        for stale in ("prompt_token_ids", "prompt_logprobs"):
            event.pop(stale, None)
        self._add_up(event.get("usage"))
        choices = [choice for choice in event["choices"] if isinstance(choice, dict)]
        text = "".join([self._trim(choice) for choice in choices])
        if choices and not event.get("usage") and not any(map(_says_something, choices)):
            return []
        self._held.append(codec.dumps(event))
        if self._opening and self._may_be_restart(text, choices):
            return []
        released, self._held = self._held, []
        return released

    def as_one_worker(self, usage: Usage) -> Usage:
        return Usage(max(0, usage.input - self._carried), usage.output + self._carried)

    def _trim(self, choice: dict[str, Any]) -> str:
        delta = choice.get("delta")
        holder, key = (delta, "content") if isinstance(delta, dict) else (choice, "text")
        index = choice.get("index", 0)
        if isinstance(index, int) and index in self._introduced:
            holder.pop("role", None)
        if self._awaiting_text and (holder.get("reasoning") or holder.get("reasoning_content")):
            raise StartedOver
        text = holder.get(key)
        if not isinstance(text, str):
            return ""
        while self._repeat and text:
            if text[0] == self._repeat[0]:
                text, self._repeat = text[1:], self._repeat[1:]
            else:  # The model chose other whitespace this time. A space would only double ours.
                text, self._repeat = text.removeprefix(" "), ""
        self._awaiting_text = self._awaiting_text and not text
        holder[key] = text
        return text

    def _may_be_restart(self, text: str, choices: list[dict[str, Any]]) -> bool:
        self._held_text = (self._held_text + text).lstrip()
        if self._held_text.startswith(self._opening):
            raise StartedOver
        finishes = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
        if not self._opening.startswith(self._held_text):
            self._opening = ""
        elif finishes:
            if finishes[0] in ABORTED:
                del self._held[:-1]
            elif len(self._held_text) >= _OPENING_LENGTH // 4:
                raise StartedOver
            self._opening = ""
        return bool(self._opening and self._held_text)

    def _add_up(self, usage: Any) -> None:
        if not isinstance(usage, dict) or not self._carried:
            return
        prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if not (isinstance(prompt, int) and isinstance(output, int) and prompt):
            return
        prompt, output = self.as_one_worker(Usage(prompt, output))
        usage.update(prompt_tokens=prompt, completion_tokens=output, total_tokens=prompt + output)
        details = usage.get("prompt_tokens_details")
        if isinstance(details, dict) and isinstance(details.get("cached_tokens"), int):
            details["cached_tokens"] = min(details["cached_tokens"], prompt)


def _says_something(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta")
    return bool(
        choice.get("finish_reason") or choice.get("text") or (isinstance(delta, dict) and any(delta.values()))
    )
