"""`tidegate load`: its flags."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, TextIO

import typer
from typer import Argument, Option

from app.cli.client import options
from app.cli.failure import fail

DEFAULT_SECONDS = 10.0
DEFAULT_CEILING = 1024


def load(
    url: Annotated[str, Argument(metavar="URL", help="A worker, a gateway or any other OpenAI endpoint.")],
    model: options.Model = None,
    key: options.Key = None,
    rate: Annotated[float | None, Option(help="Requests a second, at random moments.")] = None,
    concurrency: Annotated[
        int | None, Option(min=1, max=65535, help="Requests under way at once.", show_default="1")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop sending after this long.", show_default="10")
    ] = None,
    requests: Annotated[int | None, Option(min=1, help="Stop sending after this many.")] = None,
    workload: Annotated[
        Literal["distinct", "shared-prefix", "multi-turn"], Option(help="What the prompts share.")
    ] = "distinct",
    endpoint: Annotated[Literal["chat", "completions", "embeddings"], Option(help="What to call.")] = "chat",
    prompt_tokens: Annotated[int, Option(min=1, max=10**7, help="New words in each request.")] = 128,
    max_tokens: Annotated[int, Option(min=1, help="The limit on each answer.")] = 128,
    prefix_tokens: Annotated[int, Option(min=0, max=10**7, help="Words in a shared system prompt.")] = 1024,
    prefixes: Annotated[int, Option(min=1, help="Shared system prompts, or open conversations.")] = 8,
    turns: Annotated[int, Option(min=1, help="Requests in a conversation.")] = 4,
    stream: Annotated[bool, Option(help="Stream the answers.")] = True,
    extra: options.Extra = None,
    header: Annotated[
        list[str] | None, Option(metavar="'NAME: VALUE'", help="A header to send; may be repeated.")
    ] = None,
    seed: Annotated[int | None, Option(help="For prompts and arrivals.", show_default="random")] = None,
    timeout: options.Timeout = 600,
    ca_file: options.CaFile = None,
    as_json: options.AsJson = False,
    records: Annotated[Path | None, Option(metavar="FILE", help="Write a JSON line per request.")] = None,
    find_limit: Annotated[
        bool, Option("--find-limit", help="Raise the concurrency, up to --concurrency, to find its best.")
    ] = False,
    target_first_token: Annotated[
        float | None, Option(metavar="SECONDS", help="For --find-limit: the p95 time to first token.")
    ] = None,
    target_per_token: Annotated[
        float | None, Option(metavar="SECONDS", help="For --find-limit: the p95 time per token.")
    ] = None,
) -> None:
    """Send load at a rate or a concurrency, and report throughput, latency and outcomes."""
    options.require_positive(
        rate=rate, duration=duration, target_first_token=target_first_token, target_per_token=target_per_token
    )
    if rate and concurrency:
        fail("give --rate or --concurrency, not both")
    if find_limit and (rate or requests):
        fail("--find-limit runs each concurrency for --duration; leave out --rate and --requests")
    if (target_first_token or target_per_token) and not (find_limit and stream and endpoint != "embeddings"):
        fail("a latency target needs --find-limit and streamed answers")

    from app.cli.client.calls import Call
    from app.cli.load import workloads
    from app.cli.load.limit import Targets
    from app.cli.load.runs import Runs
    from app.workers.open_files import raise_open_file_limit

    client = options.new_client(url, key, ca_file, timeout, header or ())
    members = options.extra_members(extra)
    raise_open_file_limit()

    async def main() -> int:
        async with client:
            name = model or await options.only_model(client)
            shape = workloads.Shape(name, prompt_tokens, max_tokens, stream, endpoint, members)

            def calls(seed: int) -> Iterator[Call]:
                if workload == "distinct":
                    return workloads.distinct(shape, seed=seed)
                if workload == "shared-prefix":
                    return workloads.shared_prefix(
                        shape, prefixes=prefixes, prefix_tokens=prefix_tokens, seed=seed
                    )
                return workloads.multi_turn(
                    shape, turns=turns, conversations=prefixes, prefix_tokens=prefix_tokens, seed=seed
                )

            first_seed = random.randrange(2**31) if seed is None else seed
            seconds = duration or (None if requests else DEFAULT_SECONDS)
            with _records_file(records) as file:
                runs = Runs(client, name, calls, first_seed, seconds, requests, as_json, file)
                if find_limit:
                    targets = Targets(target_first_token, target_per_token)
                    return await runs.report_limit(targets, concurrency or DEFAULT_CEILING)
                return await runs.report_one(rate, None if rate else concurrency or 1)

    raise typer.Exit(options.run_async(main()))


@contextlib.contextmanager
def _records_file(path: Path | None) -> Iterator[TextIO | None]:
    try:
        file = path.expanduser().open("w") if path else None
    except OSError as error:
        fail(f"--records: cannot write {path}: {error.strerror}")
    try:
        yield file
    finally:
        if file:
            with contextlib.suppress(OSError):  # Each line was flushed, so a failure has been reported.
                file.close()
