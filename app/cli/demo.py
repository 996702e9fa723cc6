"""`tidegate demo`: the gateway in front of workers that it starts itself."""

import json
import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from app.cli.children import Child, StartError, run_workers
from app.cli.failure import fail


def demo(
    port: Annotated[int, Option(min=0, max=65535, help="The gateway's port; 0 takes a free one.")] = 8800,
    gguf: Annotated[
        Path | None, Option(metavar="FILE", help="Serve this model from two real llama-servers instead.")
    ] = None,
    llama_server: Annotated[
        Path | None, Option(metavar="PATH", help="The llama-server program, if it is not on PATH.")
    ] = None,
) -> None:
    """Try the gateway on three simulated workers. No setting is read from the environment or .env."""
    if os.name != "posix":
        fail("the demo needs Linux, macOS or WSL; here, use `tidegate simulate` and `tidegate serve`")
    if gguf:
        model = gguf.stem
        command, count, kind = _llama_command(llama_server, gguf, model), 2, "llama.cpp"
    elif llama_server:
        fail("--llama-server needs a model; add --gguf FILE")
    else:
        model = "simulated"
        command, count, kind = _simulator_command(), 3, "simulated"

    from app.api.server import run
    from app.cli.demo_controls import DemoControls
    from app.main import Gateway
    from app.settings import Settings, SettingsError, WorkerConfig
    from app.telemetry.logs import configure_logging

    configure_logging()
    typer.echo(f"Starting {count} {kind} workers...")
    try:
        with run_workers(command, count) as children:
            workers = [WorkerConfig(url=child.url, name=name) for name, child in children.items()]
            key = secrets.token_urlsafe(18)
            settings = Settings(workers=workers, port=port, admin_key=key, drain_delay=0, drain_timeout=1)
            gateway = Gateway(settings, demo=True)
            controls = DemoControls(gateway.settings, gateway.sample, children, model)
            gateway.app.include_router(controls.routes())

            def started(url: str) -> None:
                controls.url = url
                typer.echo(_guide(url, key, model, kind, children.values()))

            run.serve(gateway.app, settings, started)
    except (StartError, SettingsError) as error:
        fail(error)


def _simulator_command() -> list[str]:
    # -P keeps the working directory off the path: many projects have a package named `app`.
    watchable = ["--slots", "4", "--decode-speed", "20", "--answer-tokens", "300"]
    return [sys.executable, "-P", "-m", "app", "simulate", *watchable]


def _llama_command(given: Path | None, gguf: Path, model: str) -> list[str]:
    gguf = gguf.expanduser()
    if not gguf.is_file():
        fail(f"--gguf: {gguf} is not a file")
    program = shutil.which(given.expanduser().absolute() if given else "llama-server")
    if program is None and given:
        fail(f"--llama-server: {given} is not a program")
    if program is None:
        fail("llama-server is not on PATH; install llama.cpp, or give --llama-server PATH")
    threads = max(1, (os.cpu_count() or 2) // 2)
    sizes = ["--ctx-size", "4096", "--parallel", "2", "--threads", str(threads)]
    return [program, "--model", str(gguf), "--alias", model, *sizes]


def _guide(url: str, key: str, model: str, kind: str, children: Iterable[Child]) -> str:
    messages = [{"role": "user", "content": "Tell me a story."}]
    # A small real model may never stop by itself.
    body = json.dumps({"model": model, "stream": True, "max_tokens": 400, "messages": messages})
    kills = "\n".join(f"  kill -9 {child.pid}  # {child.name}, {child.url}" for child in children)
    return f"""
Tidegate is at {url}, in front of {kind} workers.

Stream an answer:
  curl -N {url}/v1/chat/completions -H 'Content-Type: application/json' \\
    -d {shlex.quote(body)}

Or with the OpenAI SDK:
  from openai import OpenAI
  client = OpenAI(base_url="{url}/v1", api_key="unused")
  messages = {json.dumps(messages)}
  chat = client.chat.completions
  for chunk in chat.create(model={json.dumps(model)}, messages=messages, max_tokens=400, stream=True):
      print(chunk.choices[0].delta.content or "", end="", flush=True)

While it streams, see which worker has it:
  curl -s {url}/metrics | grep ^tidegate_worker_active_requests

Kill that one, and the answer goes on from another (it starts again soon, with a new id):
{kills}

Or do all this in the console, which can also start a burst that draws 503s:
  {url}/console#key={key}

Ctrl-C stops everything.
"""
