"""What to send. A workload is any iterable of calls; these are endless, and the same for the same seed."""

import random
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Literal

from app.cli.client.calls import CHAT, COMPLETIONS, EMBEDDINGS, Call
from app.cli.client.record import Record

Messages = list[dict[str, str]]

# Common enough to be one token each in the usual vocabularies.
_WORDS = """time year people way day man thing woman life child world school state family student group
problem hand part place case week company system program question work number night point home water room
mother area money story fact month right study book eye job word business side kind head house service friend
father power hour game line end member law car city name team minute idea body back parent face level office
door health person art war history party result change morning reason girl moment air teacher force sea"""
_TASK = "Write a long story from these words."


@dataclass(frozen=True, slots=True)
class Shape:
    """What the requests of a workload have in common."""

    model: str
    prompt_tokens: int = 128  # Words, really: those that are new in each request.
    max_tokens: int = 128
    stream: bool = True
    endpoint: Literal["chat", "completions", "embeddings"] = "chat"
    extra: Mapping[str, Any] = field(default_factory=dict)  # Further members of the body.

    def body(self, messages: Messages) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model}
        if self.endpoint == "chat":
            body["messages"] = messages
        else:
            text = "\n\n".join(message["content"] for message in messages)
            body["input" if self.endpoint == "embeddings" else "prompt"] = text
        if self.endpoint != "embeddings":
            body["max_tokens"] = self.max_tokens
            if self.stream:
                body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body | dict(self.extra)

    @property
    def path(self) -> str:
        return {"chat": CHAT, "completions": COMPLETIONS, "embeddings": EMBEDDINGS}[self.endpoint]


class _Writer:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self._words = _WORDS.split()

    def system(self, words: int) -> Messages:
        return [{"role": "system", "content": self._text(words)}] if words else []

    def user(self, words: int) -> Messages:
        """The task comes last, so that two questions share no prefix."""
        task = len(_TASK.split())
        text = f"{self._text(words - task)}. {_TASK}" if words >= 2 * task else self._text(words)
        return [{"role": "user", "content": text}]

    def _text(self, words: int) -> str:
        return " ".join(self.chance.choices(self._words, k=words))


def distinct(shape: Shape, *, seed: int = 0) -> Iterator[Call]:
    """Prompts that a prefix cache cannot help with."""
    writer = _Writer(seed)
    while True:
        yield Call(shape.body(writer.user(shape.prompt_tokens)), shape.path)


def shared_prefix(
    shape: Shape, *, prefixes: int = 8, prefix_tokens: int = 1024, seed: int = 0
) -> Iterator[Call]:
    """One of a few long system prompts, chosen at random, and a new question."""
    writer = _Writer(seed)
    systems = [writer.system(prefix_tokens) for _ in range(prefixes)]
    while True:
        number = writer.chance.randrange(prefixes)
        messages = systems[number] + writer.user(shape.prompt_tokens)
        yield Call(shape.body(messages), shape.path, label=f"prefix-{number}")


def multi_turn(
    shape: Shape, *, turns: int = 4, conversations: int = 1, prefix_tokens: int = 0, seed: int = 0
) -> Iterator[Call]:
    """Conversations that resend their history, with the server's own answers in it.

    At least `conversations` are open at once and take turns; another opens whenever all await an answer.
    Each has its own system prompt of `prefix_tokens`, and ends after `turns` or at its first failure.
    """
    writer, numbers = _Writer(seed), count()
    ready: deque[tuple[int, int, Messages]] = deque()
    live: set[int] = set()

    def answered(number: int, turn: int, messages: Messages, record: Record) -> None:
        if record.ok and turn < turns:
            ready.append((number, turn + 1, [*messages, {"role": "assistant", "content": record.text}]))
        else:
            live.remove(number)

    while True:
        if ready and len(live) >= conversations:
            number, turn, history = ready.popleft()
        else:
            number, turn, history = next(numbers), 1, writer.system(prefix_tokens)
            live.add(number)
        messages = history + writer.user(shape.prompt_tokens)
        label, then = f"conversation-{number}/turn-{turn}", partial(answered, number, turn, messages)
        yield Call(shape.body(messages), shape.path, label=label, then=then)
