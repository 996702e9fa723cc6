"""Posts the load report to a URL at an interval. A slow or dead receiver delays only its own next post."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from functools import cache

import httpx

from app.runtime import LiveSettings
from app.runtime.tasks import in_background

LONGEST_POST = 10.0
LONGEST_LAST_POST = 1.0

log = logging.getLogger("tidegate")


@contextlib.asynccontextmanager
async def posting_load_reports(settings: LiveSettings, document: Callable[[], object]) -> AsyncIterator[None]:
    """It posts once more on leaving: the totals end with the process."""
    tls, failing = cache(httpx.create_ssl_context), False  # Making it takes a while.

    async def post(timeout: float) -> None:
        nonlocal failing
        if url := settings.current.load_report_url:
            problem = await _post(tls(), url.get_secret_value(), document(), timeout)
            if problem and not failing:
                log.warning("the load report was not delivered", extra={"cause": problem})
            failing = problem is not None

    async def keep_posting() -> None:
        while True:
            await post(LONGEST_POST)
            await asyncio.sleep(settings.current.load_report_interval)

    try:
        async with in_background(keep_posting()):
            yield
    finally:
        await post(LONGEST_LAST_POST)


async def _post(tls: ssl.SSLContext, url: str, document: object, timeout: float) -> str | None:
    try:
        client = httpx.AsyncClient(verify=tls, timeout=None)
        async with asyncio.timeout(timeout), client, client.stream("POST", url, json=document) as response:
            return None if response.is_success else f"status {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        return type(error).__name__  # Its text may hold the URL, and the URL a token.
