"""`tidegate chat`: a streamed conversation in the terminal."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from app.cli.client import options


def chat(
    url: Annotated[str, Argument(metavar="[URL]", help="A gateway or a worker.")] = "http://127.0.0.1:8800",
    model: options.Model = None,
    key: options.Key = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The limit on each answer.")] = None,
    extra: options.Extra = None,
    timeout: options.Timeout = 3600,
    ca_file: options.CaFile = None,
) -> None:
    """Talk to a model. Piped input is one question, and only its answer goes to standard output."""
    import asyncio
    import sys

    from app.cli.conversation import Conversation

    client = options.new_client(url, key, ca_file, timeout, keep_alive=False)
    members: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
    members |= ({"max_tokens": max_tokens} if max_tokens else {}) | options.extra_members(extra)
    members["model"] = model or asyncio.run(options.only_model(client))
    conversation = Conversation(client, members, system)
    if sys.stdin.isatty():
        conversation.interact()
    elif not conversation.answer_pipe():
        raise typer.Exit(1)
