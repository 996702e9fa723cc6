import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies

from app.cli.chat import chat
from app.cli.conversation import Thoughts
from tests.harness.commands import invoke
from tests.harness.waiting import until
from tests.harness.worker import TEXT, WORDS, answer, event, hold


@pytest.mark.parametrize("member", ["reasoning", "reasoning_content"])
async def test_only_the_answer_goes_to_standard_output(start_worker, member):
    async def reasons(call):
        await call.begin_answer()
        await call.send(event(call.envelope([{"index": 0, "delta": {member: "The moon, surely."}}])))
        await call.end_answer(WORDS)

    worker = await start_worker(reasons, key="k")
    result = await invoke(chat, worker.url, "--system", "Be brief.", input="Why?\n", TIDEGATE_CLIENT_KEY="k")
    assert (result.exit_code, result.stdout) == (0, TEXT + "\n")
    assert "The moon, surely." in result.stderr
    assert [message["content"] for message in worker.calls[0].json["messages"]] == ["Be brief.", "Why?"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n<think>a < b</think>So <think> it is.", ("a < b", "So <think> it is.")),
        ("<think>Unfinished </th", ("Unfinished </th", "")),
        ("<thin air>", ("", "<thin air>")),
        ("<th", ("", "<th")),
    ],
)
@settings(max_examples=30)
@given(cuts=strategies.sets(strategies.integers(1, 14), max_size=3))
def test_a_leading_think_block_is_reasoning_wherever_it_is_split(text, expected, cuts):
    thoughts, edges = Thoughts(), [0, *sorted(cuts), None]
    parts = [*(thoughts.split(text[a:b]) for a, b in pairwise(edges)), thoughts.rest()]
    assert tuple(map("".join, zip(*parts, strict=True))) == expected


async def test_an_answer_cannot_drive_the_terminal(start_worker):
    async def hostile(call):
        await call.begin_answer()
        await call.send(event('{"choices": [{"delta": {"content": "\\ud800"}}]}'))
        await call.end_answer(["[bold]\t:fire: é", "\x1b", "[2J\x9b\u202e\r"])

    result = await invoke(chat, (await start_worker(hostile)).url, input="Hi")
    assert result.stdout == "\\ud800[bold]\t:fire: é\\x1b[2J\\x9b\\u202e\n"


async def test_a_cut_answer_says_so_and_fails(start_worker):
    result = await invoke(
        chat, (await start_worker(lambda call: call.begin_answer(WORDS[:2]))).url, input="Hi"
    )
    assert (result.exit_code, result.stdout) == (1, "The tide\n")
    assert "cut short" in result.stderr


async def test_in_a_terminal_only_whole_answers_join_the_conversation(start_worker):
    async def behave(call):
        if call.json["messages"][-1]["content"] == "hang":
            await call.begin_answer(["Hanging"])
            await hold(call)
        elif len(worker.calls) == 3:
            await call.reply({"error": "Full."}, 503)
        else:
            await answer(call)

    worker, (ours, theirs), screen = await start_worker(behave), os.openpty(), bytearray()
    os.set_blocking(ours, False)

    def shown(text):
        with contextlib.suppress(OSError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    async def enter(line, then):
        await until(lambda: shown(b"> "), timeout=30)
        screen.clear()
        os.write(ours, line + b"\n")
        await until(lambda: shown(then), timeout=30)

    command = [sys.executable, "-P", "-m", "app", "chat", worker.url]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        await enter(b"one", b"7 tokens")
        await enter(b"hang", b"Hanging")
        process.send_signal(signal.SIGINT)
        await until(lambda: shown(b"Stopped") and not worker.open)
        await enter(b"two", b"503: Full.")
        await enter(b"/retry", b"7 tokens")
        await enter(b"/clear", b"forgotten")
        await enter(b"three\\\nlines", b"7 tokens")
        await enter(b"/exit", b"")
        assert await asyncio.to_thread(process.wait, 30) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert [[message["content"] for message in call.json["messages"]] for call in worker.calls] == [
        ["one"],
        ["one", TEXT, "hang"],
        ["one", TEXT, "two"],
        ["one", TEXT, "two"],
        ["three\nlines"],
    ]
