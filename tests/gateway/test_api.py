"""Models, keys, request ids, CORS and the routes that describe the gateway."""

import re

import openai
import pytest

from app.protocol.endpoints import ENDPOINTS
from tests.harness.gateway import BODIES, CHAT

NO_MODEL = {"messages": BODIES[CHAT]["messages"]}
ORIGIN = {"origin": "https://app.example"}
PREFLIGHT = {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization,x-stainless-os",
}


async def test_requests_go_by_model_or_alias_and_are_counted_under_the_model(start_worker, start_gateway):
    a, b = await start_worker(), await start_worker(models=["org/big", "lora"])
    gateway = await start_gateway(a, b, aliases={"gpt-4o": "org/big", "dangling": "absent"})
    for model in ("m", "org/big", "gpt-4o", "lora"):
        assert (await gateway.post(model=model)).status_code == 200
    assert [[call.json["model"] for call in w.calls] for w in (a, b)] == [
        ["m"],
        ["org/big", "org/big", "lora"],
    ]
    assert (await gateway.settled())("requests_total", model="org/big") == 2

    models = gateway.sdk().models
    assert sorted([card.id async for card in models.list()]) == ["gpt-4o", "lora", "m", "org/big"]
    assert (await models.retrieve("org/big")).id == (await gateway.http.get("/v1/models/org/big")).json()[
        "id"
    ]
    for unknown in ("absent", "dangling", "M"):
        with pytest.raises(openai.NotFoundError, match="does not exist"):
            await models.retrieve(unknown)
        assert (await gateway.post(model=unknown)).json()["error"]["code"] == "model_not_found"
    ambiguous = await gateway.http.post(CHAT, json=NO_MODEL)
    assert (ambiguous.status_code, ambiguous.json()["error"]["param"]) == (400, "model")


async def test_with_one_model_served_it_may_be_left_out(start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(worker)
    for said in ({}, {"model": None}, {"model": ""}):
        assert (await gateway.http.post(CHAT, json=NO_MODEL | said)).status_code == 200
    assert [call.json for call in worker.calls] == [BODIES[CHAT]] * 3


async def test_keys_guard_the_api_and_not_the_probes(start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(worker, api_keys=["first", "second"])
    for wrong in (
        "",
        "Bearer",
        "Bearer firs",
        "Bearer first1",
        "Bearer FIRST",
        "Basic first",
        b"Bearer \xff",
    ):
        headers = {"authorization": wrong}
        for response in (
            await gateway.post(headers=headers),
            await gateway.http.get("/v1/models", headers=headers),
        ):
            assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    assert not worker.calls
    assert (await gateway.http.get("/v1/models/m")).status_code == 401
    for right in (
        {"authorization": "Bearer first"},
        {"authorization": "bearer  second"},
        {"x-api-key": "second"},
        {"authorization": "Bearer", "x-api-key": "second"},
    ):
        assert (await gateway.post(headers=right)).status_code == 200
    assert [line["tenant"] for line in gateway.log[-4:]] == ["key-1", "key-2", "key-2", "key-2"]
    for path in ("/live", "/ready", "/health", "/metrics"):
        assert (await gateway.http.get(path)).status_code == 200
    assert (await gateway.settled())("requests_total", error_type="auth") == 7


@pytest.mark.parametrize("keys", [[], ["client-key"]])
async def test_a_clients_key_never_reaches_a_worker(start_worker, start_gateway, keys):
    keyless, keyed = await start_worker(), await start_worker(models=["other"], key="its-own")
    gateway = await start_gateway(keyless, {"url": keyed.url, "key": "its-own"}, api_keys=keys)
    headers = dict.fromkeys(("x-api-key", "api-key", "cookie"), "client-key") | {
        "authorization": "Bearer client-key"
    }
    for model in ("m", "other"):
        body = BODIES[CHAT] | {"model": model}
        assert (
            await gateway.http.post(f"{CHAT}?key=client-key", json=body, headers=headers)
        ).status_code == 200
    [first], [second] = keyless.calls, keyed.calls
    assert "client-key" not in str([(call.path, call.headers, call.body) for call in (first, second)])
    assert "authorization" not in first.headers


async def test_one_request_id_is_in_the_response_the_workers_request_and_the_log(start_worker, start_gateway):
    worker = await start_worker()
    gateway = await start_gateway(worker)
    for given in ("trace-1", "", "a b", '"><b>', "x" * 129, b"\xe9"):
        response = await gateway.post(headers={"x-request-id": given}, stream=given == "")
        told = response.headers["x-request-id"]
        assert told == given if given == "trace-1" else re.fullmatch("[0-9a-f]{32}", told)
        assert told == worker.calls[-1].headers["x-request-id"] == gateway.log[-1]["request_id"]
    assert len({line["request_id"] for line in gateway.log}) == 6
    for method, path in (
        ("POST", CHAT),
        ("GET", CHAT),
        ("GET", "/v1/models"),
        ("GET", "/live"),
        ("GET", "/no"),
    ):
        response = await gateway.http.request(method, path, headers={"x-request-id": "mine"})
        assert response.headers["x-request-id"] == "mine"


async def test_cors_is_off_by_default(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker())
    for response in (
        await gateway.http.options(CHAT, headers=ORIGIN | PREFLIGHT),
        await gateway.post(headers=ORIGIN),
    ):
        assert not [name for name in response.headers if name.startswith("access-control")]


async def test_cors_opens_the_api_and_its_errors_to_the_listed_origins_only(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker(), cors_origins=[ORIGIN["origin"]], api_keys=["k"])
    keyed = ORIGIN | {"authorization": "Bearer k"}
    preflight, refusal = (
        await gateway.http.options(CHAT, headers=ORIGIN | PREFLIGHT),
        await gateway.post(headers=ORIGIN),
    )
    assert (preflight.status_code, refusal.status_code) == (200, 401)
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    assert "retry-after" in refusal.headers["access-control-expose-headers"]
    served = (
        await gateway.post(headers=keyed, stream=True),
        await gateway.http.get("/v1/models", headers=keyed),
    )
    for response in (preflight, refusal, *served):
        assert response.headers["access-control-allow-origin"] == ORIGIN["origin"]
    stranger = await gateway.post(headers=keyed | {"origin": "https://other.example"})
    for response in (stranger, await gateway.http.get("/metrics", headers=keyed)):
        assert "access-control-allow-origin" not in response.headers


async def test_wrong_paths_and_methods_get_the_usual_error_shape(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker())
    no_v1, no_get = await gateway.http.post("/chat/completions", json={}), await gateway.http.get(CHAT)
    assert (no_v1.status_code, no_get.status_code, no_get.headers["allow"]) == (404, 405, "POST")
    assert "/v1" in no_v1.json()["error"]["message"]
    assert set(no_get.json()["error"]) == {"message", "type", "param", "code"}
    assert (await gateway.http.post(f"{CHAT}/", json=BODIES[CHAT])).status_code == 200
    assert (await gateway.http.get("/v1/models/")).json() == (await gateway.http.get("/v1/models")).json()


async def test_the_openapi_page_shows_the_routes(start_worker, start_gateway):
    gateway = await start_gateway(await start_worker())
    assert "/openapi.json" in (await gateway.http.get("/docs")).text
    paths = (await gateway.http.get("/openapi.json")).json()["paths"]
    for endpoint in ENDPOINTS:
        assert {"200", "503"} <= set(paths[endpoint.path]["post"]["responses"])
    for path in ("/v1/models", "/v1/models/{model}", "/live", "/ready", "/health", "/metrics"):
        assert "get" in paths[path]
