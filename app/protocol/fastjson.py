"""JSON, as fast as msgspec and as lenient as the engines.

msgspec refuses half a surrogate pair, NaN and a byte-order mark. Engines accept and emit them, so
those go the slow way, through the standard library.
"""

import json
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

Fields = dict[str, Raw]

# Text with none of these is no more valid to the standard library, which builds it all to find that out.
_LENIENCIES = (b"\xef\xbb\xbf", b"NaN", b"Infinity", b"\\ud", b"\\uD", b"\xed", b"\0")

_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_any = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | Raw) -> Any:
    """Raises ValueError."""
    try:
        return _decode_any(data)
    except (ValueError, RecursionError):
        return _lenient(bytes(data))


def loads_or_none(data: bytes) -> Any:
    try:
        return loads(data)
    except ValueError:
        return None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=loads).encode()


def split_fields(data: bytes | Raw) -> Fields:
    """An object's members, in order, each still in its original bytes.

    Raises ValueError, or RecursionError for what is nested deeper than Python can follow.
    """
    try:
        return _decode_fields(data)
    except msgspec.ValidationError:
        value = None
    except ValueError:
        text = bytes(data)
        if not any(mark in text for mark in _LENIENCIES):
            raise
        value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError("the top level is not an object")
    return {key: Raw(json.dumps(member, separators=(",", ":")).encode()) for key, member in value.items()}


def member(fields: Fields, name: str) -> Any:
    """Decoded, or None if it is missing. Raises ValueError."""
    return loads(fields[name]) if name in fields else None


class Reader(Generic[T]):
    """Decodes only the members that a Struct names, and validates the syntax of the rest."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def read(self, data: bytes | Raw) -> T | None:
        """None for JSON of another shape. Raises ValueError for what is not JSON."""
        try:
            return self._decode(data)
        except (ValueError, RecursionError):
            value = _lenient(bytes(data))
        try:
            return msgspec.convert(value, self._shape)
        except ValueError:
            return None


def _lenient(data: bytes) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None
