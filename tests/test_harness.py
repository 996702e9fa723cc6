"""The harness must not let a wrong test pass, nor make a right one fail."""

import asyncio
import socket

import pytest

from tests.harness.waiting import until
from tests.harness.wire import MIB, Wire


async def test_a_scrape_refuses_a_metric_or_label_that_does_not_exist(start_worker, start_gateway):
    scrape = await (await start_gateway(await start_worker())).scrape()
    assert scrape("model_rejection_total", endpoint="chat_completions") == 0
    with pytest.raises(LookupError, match="no metric"):
        scrape("model_rejections_total")
    with pytest.raises(LookupError, match="no label"):
        scrape("model_rejection_total", route="chat_completions")


async def test_a_connection_that_was_closed_with_bytes_unsent_can_be_reset_once_they_have_gone():
    ours, theirs = socket.socketpair()
    wire, peer = [Wire(*await asyncio.open_connection(sock=end)) for end in (ours, theirs)]
    wire.writer.write(b"x" * 4 * MIB)
    assert wire.writer.transport.get_write_buffer_size()
    wire.close()
    assert len(await peer.reader.read()) == 4 * MIB
    await until(lambda: ours.fileno() < 0)
    wire.reset()
    peer.reset()
