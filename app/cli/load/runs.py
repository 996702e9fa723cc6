"""The runs of one `tidegate load`: their progress bar, their file of records and their report."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from time import monotonic
from typing import Any, TextIO

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from app.cli.client.calls import Call, Client
from app.cli.client.record import Record
from app.cli.client.terminal import console, seconds
from app.cli.load.engine import run
from app.cli.load.limit import Limit, Search, Targets
from app.cli.load.summary import Summary, summarise
from app.cli.load.tables import print_search, print_summary

INTERRUPTED = 130
LATE = 0.05
BUSY_SHARE = 0.9


@dataclass
class Runs:
    client: Client
    model: str
    workload: Callable[[int], Iterable[Call]]  # From a seed.
    seed: int
    duration: float | None
    requests: int | None
    as_json: bool
    records_file: TextIO | None
    _count: int = 0
    _began: float = field(default_factory=monotonic)
    _records: list[Record] = field(default_factory=list)  # Of the latest run, as they end.
    _warnings: dict[str, str] = field(default_factory=dict)

    async def report_one(self, rate: float | None, concurrency: int | None) -> int:
        """Returns the exit status."""
        try:
            summary = await self._measure(concurrency, rate)
            status = 0 if summary.outcomes["ok"] else 1
        except asyncio.CancelledError:
            summary, status = summarise(self._records), INTERRUPTED
        if not self._print_json({"rate": rate, "concurrency": concurrency, **asdict(summary)}):
            print_summary(console(), summary)
        self._print_warnings()
        return status

    async def report_limit(self, targets: Targets, ceiling: int) -> int:
        _, listing = await self.client.get("/v1/models")
        match listing:
            case {"data": [{"owned_by": "tidegate"}, *_]}:
                self._warnings["gateway"] = (
                    "this URL is a gateway, so the limit is its fleet's, not a worker's"
                )
        search = Search(self._measure, targets, ceiling)
        try:
            # The first request may load the model, so it counts in no step.
            await run(
                self.client, self.workload(self.seed + 10**6), concurrency=1, requests=1, on_record=self._keep
            )
            limit = await search.find()
            status = 0 if limit.worker_concurrency else 1
        except asyncio.CancelledError:
            limit, status = Limit(None, "the search was interrupted"), INTERRUPTED
        if not self._print_json({**asdict(limit), "steps": [asdict(step) for step in search.steps]}):
            print_search(console(), search.steps, limit)
        self._print_warnings()
        return status

    async def _measure(self, concurrency: int | None, rate: float | None = None) -> Summary:
        seed = self.seed + self._count  # Repeated prompts would come from the server's cache.
        self._count += 1
        self._records = []
        began, cpu = monotonic(), time.process_time()
        bar = asyncio.create_task(self._show_progress(f"{rate:g}/s" if rate else f"{concurrency} at once"))
        try:
            await run(
                self.client,
                self.workload(seed),
                rate=rate,
                concurrency=concurrency,
                duration=self.duration,
                requests=self.requests,
                seed=seed,
                on_record=self._keep,
            )
        finally:
            bar.cancel()
            await asyncio.wait([bar])
        elapsed, cpu = monotonic() - began, time.process_time() - cpu
        summary = summarise(self._records)
        if elapsed > 1 and cpu > BUSY_SHARE * elapsed:
            self._warnings["cpu"] = "this client used a whole core, so the figures may show its own limit"
        if summary.lag and summary.lag.p99 > LATE:
            self._warnings["lag"] = f"this client sent requests late, by {seconds(summary.lag.p99)} at p99"
        return summary

    def _keep(self, record: Record) -> None:
        if self.records_file:
            line = asdict(record) | {"start": record.start - self._began}
            try:
                self.records_file.write(json.dumps(line) + "\n")
                self.records_file.flush()
            except OSError as error:
                self._warnings["records"] = f"--records is incomplete: {error.strerror}"
                self.records_file = None
        self._records.append(record)

    async def _show_progress(self, title: str) -> None:
        terminal, began = console(stderr=True), monotonic()
        if not terminal.is_terminal:
            return
        columns = (title, BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        with Progress(*columns, console=terminal, transient=True, auto_refresh=False) as progress:
            task, seen, whole = progress.add_task("", total=1.0), 0, 0
            while True:
                whole += sum(record.ok for record in self._records[seen:])
                seen = len(self._records)
                by_time = (monotonic() - began) / self.duration if self.duration else 0.0
                done = min(0.99, max(by_time, seen / self.requests if self.requests else 0.0))
                counts = f"{whole} ok, {seen - whole} failed, {len(self.client.pool.active)} under way"
                progress.update(task, completed=done, description=counts, refresh=True)
                await asyncio.sleep(0.25)

    def _print_json(self, result: dict[str, Any]) -> bool:
        if self.as_json:
            about = {"url": self.client.url, "model": self.model, "seed": self.seed}
            print(json.dumps(about | result | {"warnings": list(self._warnings.values())}, indent=2))
        return self.as_json

    def _print_warnings(self) -> None:
        for warning in self._warnings.values():
            console(stderr=True).print(f"warning: {warning}", soft_wrap=True)
