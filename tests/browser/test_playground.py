import asyncio
import re

from playwright.async_api import expect

from tests.browser.console import KEY, named
from tests.harness.gateway import Gateway
from tests.harness.waiting import until
from tests.harness.worker import TEXT, WORDS, event, hold


async def begin_and_hold(call):
    await call.begin_answer(WORDS[:2])
    await hold(call)


async def test_it_asks_with_the_client_key_and_never_the_admin_key(console, open_console, start_worker):
    worker = await start_worker()
    await open_console(worker, api_keys="client-key")
    await console.button("Send").click()
    await expect(console["outcome"]).to_contain_text("HTTP 401 (invalid_api_key): No API key was given.")

    await console.page.get_by_label("Client key").fill("client-key")
    await console.button("Send").click()
    await expect(console["outcome"]).to_contain_text("Finished")
    await expect(console["answer"]).to_have_text(TEXT)
    assert worker.calls[0].headers["x-request-id"].startswith("console-")


async def test_it_shows_the_worker_and_the_move_to_another(console, open_console, start_worker):
    release = asyncio.Event()

    async def finish(call):
        await call.begin_answer(WORDS[2:4])
        await release.wait()
        await call.end_answer(WORDS[4:])

    await open_console(named(await start_worker(begin_and_hold), "a"), named(await start_worker(finish), "b"))
    await expect(console.page.get_by_label("Client key")).to_be_hidden()
    await console.button("Send").click()
    await expect(console["route"]).to_have_text("a is answering")
    await console.button("Drain a").click()
    await console.button("Move now a").click()
    await expect(console["route"]).to_have_text(re.compile("a was drained after .+b is continuing"))
    await expect(console.cells("events", "Where")).to_contain_text("a → b")
    await expect(console.figure("Migrations")).to_have_text("1")
    release.set()
    await expect(console["route"]).to_contain_text("b finished the answer")
    await expect(console["answer"]).to_have_text(TEXT)


async def test_an_error_event_is_shown_beside_what_came_before_it(console, open_console, start_worker):
    worker = await start_worker(begin_and_hold)
    await open_console(named(worker, "a"), continuation="off")
    await console.button("Send").click()
    await expect(console["answer"]).to_have_text("The tide")
    await worker.kill()
    await expect(console["outcome"]).to_contain_text(re.compile(r"Cut short.*Error event \(upstream_error\)"))
    await expect(console["route"]).to_contain_text(re.compile("a failed after .+Not continued"))
    await expect(console["answer"]).to_have_text("The tide")
    await expect(console.cells("events", "Cause")).to_contain_text("closed the connection")


async def test_a_stream_that_just_stops_is_not_called_finished(console, start_worker):
    async with Gateway([await start_worker(begin_and_hold)], admin_key=KEY) as gateway:
        await console.page.goto(f"{gateway.url}/console#key={KEY}")
        await console.button("Send").click()
        await expect(console["route"]).to_contain_text("is answering")
    await expect(console["outcome"]).to_contain_text("The stream ended before the answer did.")
    await expect(console["route"]).to_be_empty()
    await expect(console.button("Send")).to_be_enabled()


async def test_stop_frees_the_slot_and_a_rejection_says_when_to_retry(console, open_console, start_worker):
    worker = await start_worker(begin_and_hold)
    gateway = await open_console(worker, worker_concurrency=1, queue_size=0)
    await console.button("Send").click()
    await expect(console["answer"]).to_have_text("The tide")
    await console.button("Stop").click()
    await expect(console["outcome"]).to_have_text("Stopped")
    assert (await gateway.settled())("model_cancellation_total") == 1

    other = asyncio.create_task(gateway.post(stream=True))
    await until(lambda: worker.open)
    await console.button("Send").click()
    await expect(console["outcome"]).to_contain_text(re.compile(r"503 \(resource_exhausted\).+again in \d"))
    await expect(console["answer"]).to_be_empty()
    other.cancel()
    await asyncio.gather(other, return_exceptions=True)


async def test_reasoning_stands_apart_and_the_chosen_model_is_asked(console, open_console, start_worker):
    async def think(call):
        await call.begin_answer()
        await call.send(event(call.envelope([{"index": 0, "delta": {"reasoning_content": "潮汐…"}}])))
        await call.end_answer(WORDS)

    await open_console(await start_worker(), await start_worker(think, models=["thinker"]))
    await console["model"].select_option("thinker")
    await console.plotting()  # The choice outlasts a refresh.
    await console.button("Send").click()
    await expect(console["reasoning"]).to_have_text("潮汐…")
    await expect(console["answer"]).to_have_text(TEXT)
