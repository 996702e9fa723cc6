"""Posts a document to a URL at an interval. A slow or dead receiver delays only its own next post."""

import asyncio
import logging
from collections.abc import Callable

import httpx

from app.workers.fleet import Fleet

LONGEST_POST = 10.0
LONGEST_LAST_POST = 1.0

log = logging.getLogger("tidegate")


async def post_load_reports(fleet: Fleet, document: Callable[[], object]) -> None:
    """Runs until it is cancelled, and then posts once more: the totals end with the process."""
    while fleet.settings.load_report_url is None:  # A reload may bring one.
        await asyncio.sleep(fleet.settings.load_report_interval)
    task, failing = asyncio.current_task(), False
    assert task is not None
    async with httpx.AsyncClient(timeout=None) as client:

        async def report(patience: float) -> None:
            nonlocal failing
            if url := fleet.settings.load_report_url:
                problem = await _post(client, url.get_secret_value(), document(), patience)
                if problem and not failing:
                    log.warning("the load report was not delivered", extra={"cause": problem})
                failing = problem is not None

        try:
            while not task.cancelling():  # anyio can swallow a cancellation.
                await report(LONGEST_POST)
                await asyncio.sleep(0 if task.cancelling() else fleet.settings.load_report_interval)
        finally:
            await asyncio.create_task(report(LONGEST_LAST_POST))


async def _post(client: httpx.AsyncClient, url: str, document: object, patience: float) -> str | None:
    try:
        async with asyncio.timeout(patience), client.stream("POST", url, json=document) as response:
            return None if response.is_success else f"status {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        return type(error).__name__  # Its text may hold the URL, and the URL a token.
