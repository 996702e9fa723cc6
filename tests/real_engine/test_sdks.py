"""Each real SDK works through the gateway, and raises its own proper error on a rejection and on a cut."""

import contextlib
import json
import subprocess
from pathlib import Path

import anthropic
import openai
import pytest

from tests.real_engine.processes import CHAT_MODEL, ENGINES, TIME_LIMIT, LlamaServer, Tidegate

NODE_SDK = "7.5.0"
MESSAGES = [{"role": "user", "content": "Tell a long story about the sea."}]
ENDLESS = {"stream": True, "extra_body": {"ignore_eos": True}}


@pytest.fixture
def worker(run):
    return run(LlamaServer(slots=1))


@pytest.fixture
def gateway(run, worker):
    return run(Tidegate(worker, queue_size=0, drain_delay=0))


def assert_counts(gateway, endpoint, successes):
    counts = gateway.settled()
    assert counts("requests_total", status="success") == successes
    assert counts("model_rejection_total", endpoint=endpoint) == 1
    assert counts("requests_total", endpoint=endpoint, error_type="upstream") == 1


@pytest.mark.parametrize("endpoint", ["chat_completions", "responses"])
def test_openais_python_sdk(gateway, worker, endpoint):
    sdk = gateway.sdk()

    def create(tokens, **options):
        if endpoint == "responses":
            return sdk.responses.create(model=CHAT_MODEL, input=MESSAGES, max_output_tokens=tokens, **options)
        return sdk.chat.completions.create(model=CHAT_MODEL, messages=MESSAGES, max_tokens=tokens, **options)

    assert create(8).usage.total_tokens > 8
    assert len(list(create(8, **ENDLESS))) > 8
    assert gateway.settled()("output_tokens_total") == 16
    stream = create(900, **ENDLESS)
    for _ in range(6):
        next(stream)
    with pytest.raises(openai.InternalServerError) as rejection:
        create(8)
    assert (rejection.value.status_code, rejection.value.code) == (503, "resource_exhausted")
    worker.kill()
    with pytest.raises(openai.APIError) as cut:
        list(stream)
    assert cut.value.code == "upstream_error"
    assert_counts(gateway, endpoint, successes=2)


def test_anthropics_python_sdk(gateway, worker):
    question = {"model": CHAT_MODEL, "messages": MESSAGES}
    with anthropic.Anthropic(
        base_url=gateway.url, api_key="unused", max_retries=0, timeout=TIME_LIMIT
    ) as sdk:
        prompt_tokens = sdk.messages.count_tokens(**question).input_tokens
        assert sdk.messages.create(**question, max_tokens=8).content[0].text
        with sdk.messages.stream(**question, max_tokens=8) as helper:
            assert helper.get_final_message().stop_reason == "max_tokens"
        counts = gateway.settled()
        assert (counts("input_tokens_total"), counts("output_tokens_total")) == (2 * prompt_tokens, 16)
        stream = sdk.messages.create(**question, max_tokens=900, **ENDLESS)
        next(stream)
        with pytest.raises(anthropic.APIStatusError) as rejection:
            sdk.messages.create(**question, max_tokens=8)
        assert (rejection.value.status_code, rejection.value.body["error"]["type"]) == (
            503,
            "overloaded_error",
        )
        worker.kill()
        with pytest.raises(anthropic.APIStatusError) as cut:
            list(stream)
        assert cut.value.body["error"]["type"] == "api_error"
    assert_counts(gateway, "messages", successes=3)


@pytest.fixture(scope="session")
def node_sdk():
    folder = ENGINES / f"openai-node-{NODE_SDK}"
    if not (folder / "node_modules/openai/package.json").exists():
        install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
        subprocess.run([*install, f"openai@{NODE_SDK}"], check=True)
    return folder


def test_openais_node_sdk(gateway, worker, node_sdk):
    @contextlib.contextmanager
    def node(task):
        script = Path(__file__).with_name("node_client.mjs")
        command = ["node", script, node_sdk, f"{gateway.url}/v1", CHAT_MODEL, task]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield map(json.loads, process.stdout)
            finally:
                process.kill()

    with node("whole") as lines:
        assert [bool(text) for text in next(lines)["texts"]] == [True] * 3
    with node("long") as long:
        assert next(long) == {"flowing": True}
        with node("whole") as lines:
            assert next(lines) == {
                "error": "InternalServerError",
                "status": 503,
                "code": "resource_exhausted",
            }
        worker.kill()
        assert next(long) == {"error": "APIError", "status": None, "code": "upstream_error"}
    assert_counts(gateway, "chat_completions", successes=3)


def test_a_route_that_the_engine_lacks_is_a_clear_error_and_no_mark_against_it(gateway):
    for path in ("/v1/rerank", "/v1/images/generations"):
        reply = gateway.http.post(path, json={"query": "sea", "documents": ["tide"], "prompt": "sea"})
        assert (reply.status_code, reply.json()["error"]["code"]) == (404, "endpoint_not_supported")
    assert gateway.settled()("upstream_errors_total") == 0


def test_documents_are_ranked(run):
    gateway = run(Tidegate(run(LlamaServer("--reranking", embeddings=True, context=256))))
    reply = gateway.http.post("/v1/rerank", json={"query": "sea", "documents": ["tide", "desk"]}).json()
    assert sorted(result["index"] for result in reply["results"]) == [0, 1]
    assert gateway.settled()("input_tokens_total") == reply["usage"]["prompt_tokens"]
