"""Text as editors save it and people type it: encodings, quotes, comments and names."""

import json
import re
from pathlib import Path

MAX_FILE_BYTES = 8 * 2**20
_QUOTE_FAMILIES = ('"\u201c\u201d\u201e', "'\u2018\u2019\u201a")
_INVISIBLE = "\ufeff\u200b\u2060"


def read_text(path: Path) -> str:
    """A file's text with plain newlines. The error leaves the path out: it may be a misplaced secret."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read the file ({error.strerror}); check the path and its access") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB; check the path")
    try:
        text = _decode(raw)
    except UnicodeDecodeError:
        raise ValueError("the file is not text; save it as UTF-8") from None
    # A DOS end-of-file mark is what `copy a+b` leaves behind.
    return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", "").replace("\xa0", " ")).rstrip("\x1a")


def _decode(raw: bytes) -> str:
    if not (encoding := json.detect_encoding(raw)).startswith("utf-8"):
        return raw.decode(encoding)
    if (nul := raw.find(b"\0")) >= 0:
        # PowerShell's `>>` appends UTF-16 to a file that began as UTF-8.
        return raw[: nul - 1].decode() + raw[nul - 1 :].decode("utf-16-le")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def unquote(text: str) -> str:
    """Drop the space and the quotes around a value. `"a","b"` is two values and keeps its quotes."""
    text = text.strip().strip(_INVISIBLE).strip()
    for quotes in _QUOTE_FAMILIES:
        if match := re.fullmatch(f"[{quotes}]([^{quotes}]*|[\\[{{].*[\\]}}])[{quotes}]", text, re.DOTALL):
            return match[1].strip()
    return text


def straighten(text: str) -> str:
    for quotes in _QUOTE_FAMILIES:
        text = re.sub(f"[{quotes}]", quotes[0], text)
    return text


def uncomment(text: str) -> str:
    return re.sub(r"(?m)\s#.*$", "", text)


def canonical(name: object) -> str:
    """`Queue-Size`, `queueSize` and `QUEUE_SIZE` are all `queue_size`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unquote(str(name)))
    return re.sub(r"[\s_-]+", "_", words).lower()


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not unquote(value))


def says_none(value: object) -> bool:
    return value is None or (isinstance(value, str) and unquote(value).lower() in {"none", "null"})
