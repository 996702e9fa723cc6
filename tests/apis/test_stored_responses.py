"""A stored response lives on one worker and belongs to one tenant."""

import openai
import pytest

from app.settings import Settings
from tests.harness.gateway import BODIES, DEFAULTS, RESPONSES
from tests.harness.other_apis import response
from tests.harness.waiting import until
from tests.harness.worker import TEXT, answer


async def stores(call):
    if call.path == RESPONSES:
        return await answer(call)
    response_id = call.path.split("/")[3].partition("?")[0]
    return await call.reply(response(call, TEXT, "cancelled") | {"id": response_id})


@pytest.fixture
async def gateway(start_worker, start_gateway):
    workers = [await start_worker(stores) for _ in range(3)]
    return await start_gateway(*workers, routing="round_robin", api_keys=["sk-one", "sk-two"])


async def create(gateway, stream=False):
    made = await gateway.sdk("sk-one").responses.create(**BODIES[RESPONSES], stream=stream)
    made = [event async for event in made][-1].response if stream else made
    return made.id, next(worker for worker in gateway.workers if worker.calls)


@pytest.mark.parametrize("stream", [False, True])
async def test_every_later_request_goes_to_the_worker_that_holds_it(gateway, stream):
    response_id, holder = await create(gateway, stream)
    responses = gateway.sdk("sk-one").responses
    await responses.create(**BODIES[RESPONSES], previous_response_id=response_id)
    assert (await responses.retrieve(response_id, starting_after=2)).id == response_id
    assert (await responses.cancel(response_id)).status == "cancelled"
    await responses.delete(response_id)
    assert [(call.method, call.path) for call in holder.calls[1:]] == [
        ("POST", RESPONSES),
        ("GET", f"{RESPONSES}/{response_id}?starting_after=2"),
        ("POST", f"{RESPONSES}/{response_id}/cancel"),
        ("DELETE", f"{RESPONSES}/{response_id}"),
    ]
    scrape = await gateway.settled()
    assert scrape("requests_total", model="m", status="success") == 5
    assert scrape("output_tokens_total") == 14, "reading an answer again generates nothing"
    assert scrape("http_requests_total", handler="/v1/responses/{response_id}", method="GET") == 1


async def test_another_tenant_cannot_tell_it_from_one_that_never_was(gateway):
    response_id, _ = await create(gateway)
    other = gateway.sdk("sk-two").responses
    bodies = []
    for name in (response_id, "resp_unknown"):
        for call in (other.retrieve, other.cancel, other.delete):
            with pytest.raises(openai.NotFoundError) as raised:
                await call(name)
            bodies.append(raised.value.body)
        with pytest.raises(openai.NotFoundError):
            await other.create(**BODIES[RESPONSES], previous_response_id=name)
    assert all(body == bodies[0] and body["code"] == "response_not_found" for body in bodies)
    assert sum(len(worker.calls) for worker in gateway.workers) == 1


async def test_a_follow_up_never_moves_to_a_worker_that_lacks_its_history(gateway):
    response_id, holder = await create(gateway)
    responses = gateway.sdk("sk-one").responses
    holder.behave = lambda call: call.reply({"error": {"message": "boom"}}, 500)
    with pytest.raises(openai.APIStatusError, match="502"):
        await responses.create(**BODIES[RESPONSES], previous_response_id=response_id)
    holder.behave = lambda call: call.reply(
        {"error": {"message": f"Response '{response_id}' not found."}}, 404
    )
    with pytest.raises(openai.NotFoundError, match="no longer holds"):
        await responses.retrieve(response_id)
    await holder.kill()
    await until(lambda: gateway.state.models["m"].workers == 2)
    with pytest.raises(openai.APIStatusError, match="No worker is up"):
        await responses.create(**BODIES[RESPONSES], previous_response_id=response_id)
    assert not any(worker.calls for worker in gateway.workers if worker is not holder)


async def test_revoking_a_key_does_not_hand_its_responses_to_the_next(gateway):
    made = {key: await gateway.sdk(key).responses.create(**BODIES[RESPONSES]) for key in ("sk-one", "sk-two")}
    gateway.parts.settings.reload(Settings(**DEFAULTS, workers=gateway.settings.workers, api_keys=["sk-two"]))
    responses = gateway.sdk("sk-two").responses
    assert (await responses.retrieve(made["sk-two"].id)).id == made["sk-two"].id
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(made["sk-one"].id)


async def test_a_garbled_stored_response_does_not_put_its_prompt_in_the_log(gateway):
    response_id, holder = await create(gateway)
    holder.behave = lambda call: call.reply(b'{"instructions": "my diagnosis')
    with pytest.raises(openai.APIStatusError, match="502"):
        await gateway.sdk("sk-one").responses.retrieve(response_id)
    assert gateway.log[-1]["failed_attempts"][0]["kind"] == "malformed"
    assert "diagnosis" not in str(gateway.log)
