"""A prompt as the gateway needs it: its pieces, still in the request's bytes, and a guess at its size."""

import re
from typing import NamedTuple

import msgspec
from msgspec import Raw

from app.protocol.fastjson import Fields

BYTES_PER_TOKEN = 4
TOKENS_PER_ATTACHMENT = 1000
MAX_PIECES = 100_000  # A piece costs some 400 bytes, however short it is.

_decode_items = msgspec.json.Decoder(list[Raw]).decode
_TOKEN_IDS = re.compile(rb"\[[\s\[]*\d")
_FLAT_TOKEN_IDS = re.compile(rb"\[\s*\d")
_ATTACHMENT = re.compile(rb'"(?:data:[^,"]{0,100},)?(?:[A-Za-z0-9+]|\\?/){256}')
_QUOTE, _BRACKET = b'"['
_LARGE = TOKENS_PER_ATTACHMENT * BYTES_PER_TOKEN


class Prompt(NamedTuple):
    pieces: list[memoryview]  # One for each tool list, message or text.
    tokens: int  # An estimate, at least 1.
    batch: int  # How many prompts a text completion holds.


def read_prompt(fields: Fields, names: tuple[str, ...]) -> Prompt:
    pieces: list[memoryview] = []
    tokens, batch = 0, 1
    for name in names:
        raw = fields.get(name)
        if raw is None:
            continue
        view = memoryview(raw)
        if view[0] == _QUOTE:
            pieces.append(view[1:-1])  # Without its closing quote, a text is a prefix of a longer one.
            tokens += len(view) // BYTES_PER_TOKEN
        elif view[0] != _BRACKET or name == "tools":
            pieces.append(view)
            tokens += len(view) // BYTES_PER_TOKEN
        elif _TOKEN_IDS.match(view):
            ids = bytes(view)
            pieces.append(view[:-1])
            tokens += ids.count(b",") + 1
            if name == "prompt" and not _FLAT_TOKEN_IDS.match(view):
                batch = max(1, ids.count(b"[") - 1)
        elif len(view) > 2 * MAX_PIECES and (commas := bytes(view).count(b",")) > MAX_PIECES:
            pieces.append(view[:-1])
            tokens += _tokens(view)
            if name == "prompt":
                batch = commas + 1  # At most. The worker's `[DONE]` then says when the answer is whole.
        else:
            items = _items(raw)
            pieces += items
            large = len(view) > _LARGE
            tokens += sum(map(_tokens, items)) if large else len(view) // BYTES_PER_TOKEN
            if name == "prompt":
                batch = max(1, len(items))
    return Prompt(pieces, max(1, tokens), batch)


def _items(array: Raw) -> list[memoryview]:
    try:
        return [memoryview(item) for item in _decode_items(array)]
    except ValueError:  # Half a surrogate pair, or NaN.
        return [memoryview(array)]


def _tokens(piece: memoryview) -> int:
    """An image costs an engine far fewer tokens than its base64 text would."""
    size = len(piece)
    if size <= _LARGE:
        return size // BYTES_PER_TOKEN
    text, attachments, start = bytes(piece), 0, 0
    while found := _ATTACHMENT.search(text, start):
        start = text.find(b'"', found.end())
        if start < 0:
            break
        size -= start - found.start()
        attachments += 1
    return size // BYTES_PER_TOKEN + attachments * TOKENS_PER_ATTACHMENT
