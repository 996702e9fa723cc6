"""A run, or a search for the limit, as tables."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from app.cli.client.terminal import one_line, seconds
from app.cli.load.limit import Limit, Step
from app.cli.load.summary import Spread, Summary

FEW_ANSWERS = 10


def print_summary(out: Console, summary: Summary) -> None:
    outcomes = _table("Outcome", "Requests", "Share")
    for outcome, count in summary.outcomes.items():
        if count or outcome == "ok":
            outcomes.add_row(outcome.replace("_", " "), str(count), f"{count / max(1, summary.requests):.1%}")
    out.print(outcomes, "")
    latencies = _table("Latency", "Mean", "p50", "p95", "p99", "Max")
    for name, seen in (
        ("time to first token", summary.time_to_first_token),
        ("time per token", summary.time_per_token),
        ("longest gap", summary.longest_gap),
        ("whole answer", summary.duration),
        ("rejection", summary.rejection_duration),
    ):
        if seen:
            latencies.add_row(name, *map(seconds, (seen.mean, seen.p50, seen.p95, seen.p99, seen.max)))
    if latencies.rows:
        out.print(latencies, "")
    throughput = f"Throughput: {summary.requests_per_second:.2f} answers/s"
    if summary.output_tokens:
        estimated = " (estimated)" if summary.output_tokens_estimated else ""
        throughput += f", {summary.output_tokens_per_second:.1f} output tokens/s{estimated}"
    out.print(f"{throughput}, over {summary.seconds:.1f} s", soft_wrap=True)
    if summary.cached_tokens is not None and summary.prompt_tokens:
        share = summary.cached_tokens / summary.prompt_tokens
        out.print(f"Prefix cache: {share:.1%} of {summary.prompt_tokens} prompt tokens")
    _print_failures(out, summary)


def print_search(out: Console, steps: Sequence[Step], limit: Limit) -> None:
    table = _table("Concurrency", "Answers/s", "Tokens/s", "First p95", "Per token p95", "Failed")
    ordered = sorted(steps, key=lambda step: step.concurrency)
    for step in ordered:
        summary = step.summary
        table.add_row(
            str(step.concurrency),
            f"{summary.requests_per_second:.2f}",
            f"{summary.output_tokens_per_second:.1f}",
            _p95(summary.time_to_first_token),
            _p95(summary.time_per_token),
            str(summary.requests - summary.outcomes["ok"]),
            style="bold" if step.concurrency == limit.worker_concurrency else None,
        )
    out.print(table, "")
    if failed := next((step for step in ordered if step.summary.failures), None):
        _print_failures(out, failed.summary)
    if (fewest := min((step.summary.requests for step in ordered), default=FEW_ANSWERS)) < FEW_ANSWERS:
        out.print(f"One step had only {fewest} requests. A longer --duration is surer.", soft_wrap=True)
    if limit.worker_concurrency is None:
        out.print(f"No limit was found: {limit.reason}.", soft_wrap=True)
    else:
        out.print(f"{limit.reason.capitalize()}. Set:", soft_wrap=True)
        out.print(f"TIDEGATE_WORKER_CONCURRENCY={limit.worker_concurrency}", style="bold")


def _print_failures(out: Console, summary: Summary) -> None:
    for failure in summary.failures[:10]:
        kind = " ".join(str(part) for part in (failure.outcome.replace("_", " "), failure.status) if part)
        said = failure.body if failure.body.lstrip().startswith("<") else failure.error
        out.print(f"{failure.count} x {kind}: {one_line(said)}", soft_wrap=True)


def _p95(seen: Spread | None) -> str:
    return seconds(seen.p95 if seen else None)


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table
