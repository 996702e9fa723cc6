"""Commands keep their flags, their defaults and the JSON that they print."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from app.cli import main
from app.simulator import Fault, FaultKind, SimulatorConfig, simulate
from tests.release.releases import shape

WORDS = {"check", "verdict", "ok", "engine", "outcome", "status", "concurrency", "finish_reason", "seed"}


@pytest.fixture
def tidegate(monkeypatch, capsys):
    """Runs the command in a thread, so that this loop can serve it. Gives its status and its output."""
    monkeypatch.setenv("COLUMNS", "400")

    def call():
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0
        return 0

    async def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tidegate", *arguments])
        status = await asyncio.to_thread(call)
        return status, re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return run


@pytest.fixture
async def worker():
    async with simulate(SimulatorConfig(decode_speed=0, prefill_speed=0, answer_tokens=24)) as worker:
        yield worker


def flags(help_text):
    """The rows of a help page that describe a flag or an argument."""
    found = {}
    for row in re.findall(r"(?m)^[│|][ *]+((?:--|\[?URL|url).*)", help_text):
        facts = dict(re.findall(r"\[(default|env var): \(?([^\s()]+)\)?\]", row))
        if choices := re.search(r"[\[<]([\w-]+(?:\|[\w-]+)+)[\]>]", row):
            facts["choices"] = choices[1].split("|")
        names = re.match(r"(--[\w-]+\s+)*", row)[0].split()
        found |= dict.fromkeys(names or ["URL"], facts)
    return found


async def test_every_command_still_has_its_flags_and_defaults(release, tidegate):
    _, overview = await tidegate("--help")
    today = {"tidegate": flags(overview)}
    for command in re.findall(r"(?m)^[│|] ([a-z][\w-]*)  ", overview):
        today[command] = flags((await tidegate(command, "--help"))[1])
    release.is_kept("commands", today)


async def test_check_still_prints_every_member(release, tidegate, worker):
    async def check(*arguments):
        status, output = await tidegate("check", worker.url, "--json", *arguments)
        return {"exit": status, "json": output and shape(json.loads(output), WORDS)}

    checks = ("completion", "chat", "stream", "tool-call", "tool-result", "embeddings")
    required = [f"--require={name}" for name in (*checks, "continue-chat", "continue-completion")]
    today = {"passed": await check(*required), "wrong flag": await check("--require=other")}
    worker.faults.add(Fault(FaultKind.ERROR))
    today["failed"] = await check("--model=simulated", "--model=other")
    release.is_kept("check", today)


async def test_load_still_prints_every_member(release, tidegate, worker):
    async def load(*arguments):
        status, output = await tidegate("load", worker.url, "--json", "--seed=7", *arguments)
        return {"exit": status, "json": shape(json.loads(output) | {"warnings": []}, WORDS - {"ok"})}

    worker.faults.add(Fault(FaultKind.BUSY, count=1))
    today = {"run": await load("--requests=2", "--records=run.jsonl")}
    records = [json.loads(line) for line in Path("run.jsonl").read_text().splitlines()]
    today["records"] = shape([record | {"headers": {}} for record in records], WORDS)
    today["search"] = await load("--find-limit", "--concurrency=1", "--duration=0.2")
    worker.faults.add(Fault(FaultKind.ERROR))
    today["failed"] = await load("--requests=1", "--rate=1000")
    release.is_kept("load", today)
