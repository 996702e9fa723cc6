"""`tidegate serve --config FILE`, which also takes a census of itself on SIGUSR1 and writes it to a file."""

import asyncio
import contextlib
import gc
import json
import signal
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from app import server
from app.balancing.memory import Memory
from app.main import create_app
from app.settings import load_settings

LASTING = 0.7  # Probes come and go, each with a descriptor and a task. What outlasts their interval counts.
PER_REQUEST = ("Record", "Exchange", "Request", "Claim", "Job", "Attempt", "Answer", "Reply")


async def census(router):
    """It empties the prefix memory, which grows by design, so that what remains can be compared."""
    tasks, descriptors = asyncio.all_tasks() - {asyncio.current_task()}, _descriptors()
    await asyncio.sleep(LASTING)
    balancer = router.admission._balancer
    found = {
        "descriptors": sorted(target for _, target in descriptors & _descriptors()),
        "tasks": sorted(task.get_coro().__qualname__ for task in tasks & asyncio.all_tasks()),
        "rss": psutil.Process().memory_info().rss,
        "prefixes": len(balancer.memory),
        "prefix_bytes": _size_of(balancer.memory),
    }
    balancer.memory = Memory()
    gc.collect()
    found["blocks"] = sys.getallocatedblocks()
    kinds = Counter(map(type, gc.get_objects()))
    ours = {kind.__name__: count for kind, count in kinds.items() if str(kind.__module__).startswith("app.")}
    held = {name: ours.get(name, 0) for name in PER_REQUEST} | {
        "slots": len(router.admission.holders),
        "time limits": len(router.watch.watched),
        "tenants' requests": sum(tenant.active for tenant in router.tenants.tenants.values()),
        "outstanding tokens": sum(worker.outstanding for worker in router.fleet.workers.values()),
    }
    return found | {"held": {name: count for name, count in held.items() if count}}


def _descriptors():
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The listing's own.
            found.add((link.name, str(link.readlink())))
    return found


def _size_of(memory):
    tables = (memory._young, memory._old)
    trails = {id(trail): trail for table in tables for trail in table.values()}.values()
    return (
        sum(map(sys.getsizeof, tables))
        + sum(sys.getsizeof(name) for table in tables for name in table)
        + sum(sys.getsizeof(trail) + sys.getsizeof(trail.workers) for trail in trails)
    )


def main(config, report):
    load = partial(load_settings, config)
    settings = load()
    app = create_app(settings, reload=load)

    async def write():
        draft = report.with_suffix(".draft")
        draft.write_text(json.dumps(await census(app.state.router)))
        draft.replace(report)

    def listen(url):
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, lambda: loop.create_task(write()))

    server.serve(app, settings, listen)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
