import asyncio
import json
import signal

import pytest

from app.cli.load.command import load
from tests.harness.commands import invoke
from tests.harness.waiting import until
from tests.harness.worker import TEXT, answer, hold


async def test_its_counts_are_the_gateways_and_each_request_has_a_line(start_worker, start_gateway, tmp_path):
    async def slow(call):
        await asyncio.sleep(0.02)
        await answer(call)

    gateway = await start_gateway(
        await start_worker(slow), worker_concurrency=1, queue_size=0, api_keys=["k"]
    )
    flags = "--rate", 2000, "--requests", 60, "--json", "--records", tmp_path / "records"
    result = await invoke(load, gateway.url, *flags, TIDEGATE_CLIENT_KEY="k")
    outcomes, scrape = json.loads(result.stdout)["outcomes"], await gateway.settled()
    assert outcomes["ok"] == scrape("requests_total", status="success") > 0
    assert outcomes["rejected"] == scrape("model_rejection_total") == 60 - outcomes["ok"] > 0
    lines = [json.loads(line) for line in (tmp_path / "records").read_text().splitlines()]
    assert len({line["headers"]["x-request-id"] for line in lines}) == len(lines) == 60
    assert {line["text"] for line in lines} == {TEXT, ""}
    assert result.exit_code == 0


async def test_flags_shape_the_requests_and_the_table_shows_the_figures(start_worker):
    worker = await start_worker()
    flags = (
        "--workload shared-prefix --endpoint completions --prefix-tokens 30 --prompt-tokens 5 --max-tokens 9"
    )
    more = "--extra", '{"ignore_eos": true}', "--header", "X-Session-Id: 7", "--requests", 3
    result = await invoke(load, f"{worker.name}/v1/", *flags.split(), *more)
    call = worker.calls[0]
    assert (len(call.json["prompt"].split()), call.json["max_tokens"], call.json["ignore_eos"]) == (
        35,
        9,
        True,
    )
    assert call.headers["x-session-id"] == "7"
    assert ["ok", "3", "100.0%"] in [line.split() for line in result.stdout.splitlines()]
    assert all(name in result.stdout for name in ("time to first token", "time per token", "tokens/s"))


async def test_an_error_page_is_shown_as_text_and_no_success_fails_the_command(start_worker):
    worker = await start_worker(lambda call: call.reply(b"<h1>[/bold]\x1b[2J:fire:</h1>", 502, "text/html"))
    result = await invoke(load, worker.url, "--requests", 1)
    assert r"1 x http error 502: <h1>[/bold]\x1b[2J:fire:</h1>" in result.stdout
    assert result.exit_code == 1


async def test_find_limit_prints_the_setting_and_never_repeats_a_prompt(start_worker):
    async def takes_one(call):
        if sum(not other.finished for other in worker.open) > 1:
            return await call.reply({"error": "Model is overloaded"}, 429)
        await asyncio.sleep(0.1)
        return await answer(call)

    worker = await start_worker(takes_one)
    result = await invoke(load, worker.url, "--find-limit", "--duration", 0.15)
    assert result.stdout.splitlines()[-1] == "TIDEGATE_WORKER_CONCURRENCY=1"
    assert len({call.body for call in worker.calls}) == len(worker.calls) > 1


async def test_ctrl_c_reports_what_was_under_way(start_worker, tidegate):
    worker = await start_worker(hold)
    command = tidegate("load", worker.url, "--concurrency", 3, "--json")
    await until(lambda: len(worker.open) == 3, timeout=30)
    command.process.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(command.status) == 130
    assert json.loads(command.output)["outcomes"]["cancelled"] == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate", "5", "--concurrency", "2"], "not both"),
        (["--rate", "nan"], "--rate must be"),
        (["--duration", "0"], "--duration must be"),
        (["--find-limit", "--rate", "1"], "leave out --rate"),
        (["--target-first-token", "1"], "needs --find-limit"),
        (["--extra", "[1]"], "JSON object"),
        (["--header", "a: b\r\nc: d"], "--header"),
        (["--key", "Bearer k"], "leave out 'Bearer'"),
        (["--ca-file", "absent.pem"], "--ca-file"),
        (["--model", "m", "--records", "absent/records"], "--records"),
        ([], "choose a model with --model: m, n"),
    ],
)
async def test_a_mistake_is_named_before_any_load_is_sent(start_worker, flags, cause):
    worker = await start_worker(models=["m", "n"])
    result = await invoke(load, worker.url, *flags)
    assert (result.exit_code, worker.calls) == (2, [])
    assert cause in result.stderr
