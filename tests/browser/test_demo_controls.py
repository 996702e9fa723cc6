import re

import httpx
import pytest
from playwright.async_api import expect

STORY = {"model": "simulated", "messages": [{"role": "user", "content": "Tell me a story."}]}
SLOW = 60_000


@pytest.mark.timeout(180)
async def test_a_newcomer_kills_the_answering_worker_and_starts_a_burst(console, tidegate):
    link = tidegate("demo", "--port", 0).wait_for(r"((\S+)/console#key=\S+)\n")
    await console.page.goto(link[1])
    await expect(console.cells("workers", "Can continue")).to_have_text(["Yes"] * 3)
    kill = console.button("Kill the answering worker")
    await expect(kill).to_be_disabled()

    await console.page.get_by_label("Token limit").fill("160")
    await console.button("Send").click()
    await expect(console["answer"]).not_to_be_empty()
    await kill.click()
    await expect(console["route"]).to_have_text(re.compile(r"worker-\d failed.+worker-\d is continuing"))
    await expect(console["headline"]).to_have_text("2 of 3 workers serving")
    async with httpx.AsyncClient(base_url=link[2], trust_env=False, timeout=60) as http:
        unbroken = (await http.post("/v1/chat/completions", json=STORY | {"max_tokens": 160})).json()
    await expect(console["outcome"]).to_contain_text("Finished")
    assert await console["answer"].text_content() == unbroken["choices"][0]["message"]["content"]
    await expect(console["headline"]).to_have_text("All 3 workers are serving", timeout=SLOW)

    await console.button("Start a burst").click()
    await expect(console["headline"]).to_have_text("Requests are being rejected")
    await expect(console["demo-status"]).to_contain_text("The burst is over", timeout=SLOW)
    rejected = re.search(r"served, (\d+) got a 503\.", await console["demo-status"].inner_text())[1]
    await expect(console.cells("queues", "Rejected")).to_have_text(rejected)
    await expect(console.figure("Rejections")).to_have_text(rejected)
    await expect(console.cells("queues", "Queued")).to_have_text("0 of 64")
