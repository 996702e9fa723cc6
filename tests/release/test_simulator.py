"""The simulated worker keeps its routes, and the members of their replies."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app.simulator import SimulatorConfig, simulate
from tests.release.releases import shape

FAULT = {"kind": "reset", "after_tokens": 3, "count": 1, "probability": 0.5, "seed": 1, "match": "tides"}
REQUESTS = {
    "POST /v1/chat/completions": {"model": "simulated", "messages": [{"role": "user", "content": "Why?"}]},
    "POST /v1/completions": {"model": "simulated", "prompt": "Why?"},
    "POST /v1/embeddings": {"model": "simulated", "input": "Why?"},
    "POST /tokenize": {"prompt": "Why?", "add_special_tokens": False},
    "POST /simulator/faults": FAULT,
    **dict.fromkeys(("GET /simulator/faults", "DELETE /simulator/faults", "GET /simulator/stats")),
    **dict.fromkeys(("GET /v1/models", "GET /health", "GET /props")),
}


async def test_the_simulator_still_serves_every_route(release):
    today = {}
    async with (
        simulate(SimulatorConfig(decode_speed=0, prefill_speed=0)) as worker,
        httpx.AsyncClient(base_url=worker.url, verify=False, trust_env=False) as http,
    ):
        for route, body in REQUESTS.items():
            reply = await http.request(*route.split(), json=body)
            today[route] = {
                "status": reply.status_code,
                "x-tidegate-simulated": reply.headers.get("x-tidegate-simulated"),
                "body": shape(reply.json()) if reply.content else None,
            }
        families = text_string_to_metric_families((await http.get("/metrics")).text)
        today["GET /metrics"] = [family.name for family in families]
        assert worker.stats().peak_active == 1
    release.is_kept("simulator", today)
