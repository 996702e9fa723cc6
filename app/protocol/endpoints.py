"""The inference routes. They share one lifecycle and differ only in the data here."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, eq=False)
class Endpoint:
    name: str  # The `endpoint` label.
    path: str
    summary: str
    prompt_fields: tuple[str, ...]  # In the order in which an engine lays them out.
    result_field: str  # A unary reply without it is not an answer.
    limit_fields: tuple[str, ...] = ()  # Caps on the output, the one that wins first.
    stream: Literal["choices"] | None = None  # The grammar of its event stream.


CHAT = Endpoint(
    "chat_completions",
    "/v1/chat/completions",
    "Create a chat completion",
    prompt_fields=("tools", "messages"),
    result_field="choices",
    limit_fields=("n_predict", "max_completion_tokens", "max_tokens"),
    stream="choices",
)
COMPLETIONS = Endpoint(
    "completions",
    "/v1/completions",
    "Create a text completion",
    prompt_fields=("prompt",),
    result_field="choices",
    limit_fields=CHAT.limit_fields,
    stream="choices",
)
EMBEDDINGS = Endpoint(
    "embeddings", "/v1/embeddings", "Create embeddings", prompt_fields=("input",), result_field="data"
)

ENDPOINTS = (CHAT, COMPLETIONS, EMBEDDINGS)
