"""The flags that the tools share, and the client that they describe."""

import math
import re
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from app.cli.failure import fail

if TYPE_CHECKING:
    from app.cli.client.calls import Client

T = TypeVar("T")

KEY_VARIABLE = "TIDEGATE_CLIENT_KEY"

Key = Annotated[str | None, Option(envvar=KEY_VARIABLE, help="The bearer key to send.")]
Model = Annotated[str | None, Option(help="The model to ask.", show_default="the only one listed")]
CaFile = Annotated[Path | None, Option(metavar="FILE", help="PEM certificates that verify an https URL.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="The longest that one request may take.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Extra = Annotated[str | None, Option(metavar="JSON", help="Further members for each request's body.")]


def require_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value < math.inf:
            fail(f"--{name.replace('_', '-')} must be a number above 0")


def extra_members(extra: str | None) -> dict[str, Any]:
    from app.protocol.fastjson import loads_or_none

    members = loads_or_none((extra or "{}").encode(errors="replace"))
    if not isinstance(members, dict):
        fail("""--extra must be a JSON object, as in '{"temperature": 0}'""")
    return members


def clean_key(key: str | None) -> str | None:
    key = (key or "").strip()
    if key and not re.fullmatch("[!-~]+", key):
        fail("the key must be ASCII without spaces; leave out 'Bearer'")
    return key or None


def new_client(
    url: str,
    key: str | None,
    ca_file: Path | None,
    timeout: float,
    headers: Sequence[str] = (),
    *,
    keep_alive: bool = True,
) -> "Client":
    import ssl

    import httpx

    from app.cli.client.calls import Client

    require_positive(timeout=timeout)
    fields = [re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*)", each, re.ASCII) for each in headers]
    if not all(fields):
        fail("--header must be one line of ASCII, as in 'x-session-id: 7'")
    try:
        tls = ssl.create_default_context(cafile=ca_file.expanduser()) if ca_file else None
    except OSError as error:
        fail(f"--ca-file: cannot use {ca_file}: {error.strerror}")
    try:
        named = {field[1]: field[2] for field in fields if field}
        return Client(url, clean_key(key), headers=named, timeout=timeout, keep_alive=keep_alive, tls=tls)
    except (ValueError, httpx.InvalidURL) as error:
        fail(error)


async def only_model(client: "Client") -> str:
    from app.cli.client.advice import likely_fix
    from app.cli.client.terminal import one_line, problem

    record, models = await client.models()
    if not record.ok:
        fail(f"cannot list the models of {client.url}: {problem(record).rstrip('.')}. {likely_fix(record)}")
    if not models:
        fail(f"{client.url} lists no model; load one, or name one with --model")
    if len(models) > 1:
        fail(f"choose a model with --model: {one_line(', '.join(models), 1000)}")
    return models[0]


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels `work`, and then raises KeyboardInterrupt."""
    import asyncio

    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)
