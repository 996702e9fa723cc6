"""Shows what a server or a model wrote as text, and as nothing else."""

import io
import re
import sys

from rich.console import Console

from app.cli.client.record import Record

# Controls other than tab and newline, the marks that reorder a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str) -> str:
    """With whatever a terminal would act on spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))


def one_line(text: str, limit: int = 200) -> str:
    line = plain(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def problem(record: Record) -> str:
    status = "" if record.status in (None, 200) else f"{record.status}: "
    return status + one_line(record.error)


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    if value >= 1:
        return f"{value:.2f} s"
    return f"{value * 1000:.{0 if value >= 0.1 else 1}f} ms"
