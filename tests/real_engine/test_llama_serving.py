import contextlib
import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Barrier

import openai
import pytest

from tests.real_engine.answers import ENDPOINTS, PROMPTS, ask, counts, streamed, text_in
from tests.real_engine.processes import CHAT_MODEL, EMBED_MODEL, Tidegate, wait_for

# A cached prompt is evaluated in other batches than a new one, and rounding may then pick another token.
REPEATABLE = {"max_tokens": 12, "extra_body": {"cache_prompt": False}}
ENDLESS = {"max_tokens": 900, "ignore_eos": True}


@pytest.fixture(scope="module")
def gateway(llama, llama_embedder):
    with Tidegate(llama, llama_embedder) as gateway:
        yield gateway


def test_engine_models_and_slots_are_recognised(gateway):
    found = {(line["engine"], *line["models"], line["slots"]) for line in gateway.log("worker is up")}
    assert found == {("llamacpp", CHAT_MODEL, 2), ("llamacpp", EMBED_MODEL, 2)}
    assert {model.id for model in gateway.sdk().models.list()} == {CHAT_MODEL, EMBED_MODEL}
    assert gateway.scrape()("worker_slots") == 4


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_an_answer_is_the_workers_own_streamed_or_not(gateway, llama, endpoint):
    direct = ask(llama.sdk(), endpoint, **REPEATABLE)
    before = gateway.settled()
    unary = ask(gateway.sdk(), endpoint, **REPEATABLE)
    stream = streamed(gateway.sdk(), endpoint, **REPEATABLE)

    assert len(stream.pieces) == 12
    assert stream.text == text_in(unary.choices[0]) == text_in(direct.choices[0])
    assert stream.usage == counts(unary.usage) == counts(direct.usage)
    assert stream.finish_reasons == [unary.choices[0].finish_reason] == ["length"]
    after = gateway.settled()
    assert after("input_tokens_total") - before("input_tokens_total") == 2 * direct.usage.prompt_tokens
    assert after("output_tokens_total") - before("output_tokens_total") == 2 * 12


@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
def test_embeddings_carry_meaning(gateway, encoding):
    texts = ["The tide is coming in.", "The sea level rises at the beach.", "Invoices are due on Friday."]
    reply = gateway.sdk().embeddings.create(model=EMBED_MODEL, input=texts, encoding_format=encoding)
    tide, sea, invoices = (item.embedding for item in reply.data)
    assert len(tide) == 384
    assert math.dist(tide, sea) < 0.9 * math.dist(tide, invoices)
    assert reply.usage.prompt_tokens > len(texts)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_prompt_that_is_too_long_gets_the_workers_refusal(gateway, endpoint, stream):
    with pytest.raises(openai.BadRequestError, match="context size"):
        ask(gateway.sdk(), endpoint, "tide " * 3000, stream=stream)
    assert gateway.settled()("upstream_errors_total") == 0


def test_an_embedding_input_that_is_too_long_is_the_clients_mistake(gateway):
    with pytest.raises(openai.BadRequestError, match=r"too large|context size"):
        gateway.sdk().embeddings.create(model=EMBED_MODEL, input="tide " * 3000)
    assert gateway.settled()("upstream_errors_total") == 0


def test_a_chat_model_has_no_embeddings(gateway):
    with pytest.raises(openai.NotFoundError) as refusal:
        gateway.sdk().embeddings.create(model=CHAT_MODEL, input="tide")
    assert refusal.value.code == "endpoint_not_supported"
    assert gateway.settled()("upstream_errors_total") == 0


def test_an_unknown_model_is_refused_although_llama_would_answer(gateway):
    with pytest.raises(openai.NotFoundError) as refusal:
        ask(gateway.sdk(), "completions", model="another", max_tokens=1)
    assert refusal.value.code == "model_not_found"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_generation(gateway, llama, stream):
    def generating():
        return [slot for slot in llama.slots() if slot["is_processing"]]

    cancelled = gateway.settled()("model_cancellation_total")
    body = {"model": CHAT_MODEL, "prompt": PROMPTS["completions"], "stream": stream} | ENDLESS
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port)) as client:
        client.request("POST", "/v1/completions", json.dumps(body), {"content-type": "application/json"})
        (slot,) = wait_for(generating, "the generation to begin")
    assert gateway.settled()("model_cancellation_total") == cancelled + 1

    # llama-server looks for a closed connection only after a second in which nobody asked it anything.
    wait_for(lambda: not generating(), "the generation to stop", every=1.5)
    assert llama.slots()[slot["id"]]["next_token"][0]["n_decoded"] < ENDLESS["max_tokens"]


@pytest.mark.parametrize("endpoint", [*ENDPOINTS, "embeddings"])
def test_overload_gives_only_answers_and_counted_rejections(run, llama, llama_embedder, endpoint):
    worker = llama_embedder if endpoint == "embeddings" else llama
    gateway = run(Tidegate(worker, queue_size=0))
    sdk, clients = gateway.sdk(), 12
    together = Barrier(clients)

    def call(stream):
        if endpoint == "embeddings":
            return len(sdk.embeddings.create(model=EMBED_MODEL, input=["tide " * 200] * 8).data) == 8
        if stream:
            return streamed(sdk, endpoint, max_tokens=24).finish_reasons == ["length"]
        return ask(sdk, endpoint, max_tokens=24).choices[0].finish_reason == "length"

    def outcome(number):
        together.wait()
        try:
            return "whole" if call(stream=number % 2) else "short"
        except openai.APIStatusError as error:
            return error.status_code, error.code, "retry-after" in error.response.headers

    with ThreadPoolExecutor(clients) as threads:
        seen = Counter(threads.map(outcome, range(clients)))

    rejected = 503, "resource_exhausted", True
    assert seen.keys() == {"whole", rejected}
    counts = gateway.settled()
    assert counts("model_rejection_total", model=worker.model, endpoint=endpoint) == seen[rejected]
    assert counts("requests_total", error_type="overload") == seen[rejected]
    assert counts("requests_total", status="success") == seen["whole"]
    assert counts("requests_total") == clients
    assert counts("worker_active_requests") == counts("workload_pending_tokens") == 0
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(call, (False, True)))
