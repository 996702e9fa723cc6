"""What a check found, and its table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.cli.client.terminal import one_line


class Verdict(StrEnum):
    WORKS = "works"
    NOT_OFFERED = "not_offered"  # The server is well, and lacks this.
    BROKEN = "broken"
    UNKNOWN = "unknown"  # It was tried, and the reply did not tell.
    NOT_TRIED = "not_tried"  # What it builds on does not work.


_STYLES = {Verdict.WORKS: "green", Verdict.BROKEN: "bold red", Verdict.UNKNOWN: "yellow"}


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str = ""
    fix: str = ""


@dataclass(slots=True)
class Report:
    """On one server."""

    url: str
    engine: str | None = None
    slots: int | None = None  # What the gateway would give it.
    findings: list[Finding] = field(default_factory=list)
    models: dict[str, list[Finding]] = field(default_factory=dict)
    models_not_tried: list[str] = field(default_factory=list)

    def passes(self, required: Iterable[str]) -> bool:
        """Nothing is broken or in doubt, and each model does something, and all that is required."""
        every = [*self.findings, *(finding for findings in self.models.values() for finding in findings)]
        if any(finding.verdict in (Verdict.BROKEN, Verdict.UNKNOWN) for finding in every):
            return False
        working = (
            {f.check for f in findings if f.verdict is Verdict.WORKS} for findings in self.models.values()
        )
        return all(checks and checks.issuperset(required) for checks in working)


def print_report(out: Console, report: Report) -> None:
    slots = f"{report.slots} slot{'s' * (report.slots > 1)}" if report.slots else None
    out.print(", ".join(filter(None, (report.url, report.engine, slots))), style="bold", soft_wrap=True)
    columns = Column("Check", no_wrap=True), Column("Result", no_wrap=True), Column("Detail", overflow="fold")
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    _add_rows(table, report.findings)
    for model, findings in report.models.items():
        table.add_row("model", "", Text(one_line(model)), style="bold")
        _add_rows(table, findings, indent="  ")
    out.print(table)
    if report.models_not_tried:
        out.print(
            f"Not tried, unless named with --model: {one_line(', '.join(report.models_not_tried), 500)}"
        )
    out.print()


def _add_rows(table: Table, findings: list[Finding], indent: str = "") -> None:
    for finding in findings:
        verdict = Text(finding.verdict.replace("_", " "), _STYLES.get(finding.verdict, "dim"))
        detail = Text(one_line(finding.detail, 300))
        if finding.fix:
            detail.append(f"\nFix: {finding.fix}", "cyan")
        table.add_row(indent + finding.check, verdict, detail)
