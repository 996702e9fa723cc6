"""A plain round-robin proxy to compare with: no limit, no queue, and it hangs up when its client does.

python -m tests.benchmarks.baseline PORT WORKER_PORT...
"""

import asyncio
import contextlib
import itertools
import sys

from tests.benchmarks.processes import HOST, free_ports, process


@contextlib.contextmanager
def round_robin_proxy(workers):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", __name__, str(port), *(str(worker.port) for worker in workers)]
    with process(command, port) as proxy:
        proxy.wait_until(lambda: proxy.request("GET", "/health"))
        yield proxy


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _serve(port, worker_ports):
    turns = itertools.cycle(worker_ports)

    async def relay(from_client, to_client):
        """One request to a connection, so that turns go by request."""
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(to_client):
            head = await from_client.readuntil(b"\r\n\r\n")
            from_worker, to_worker = await asyncio.open_connection(HOST, next(turns))
            to_worker.write(head[:-2] + b"connection: close\r\n\r\n")
            await asyncio.gather(_copy(from_client, to_worker), _copy(from_worker, to_client))

    async with await asyncio.start_server(relay, HOST, port, backlog=1024) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), [int(port) for port in sys.argv[2:]]))
