"""Names for a prompt's prefixes. Two prompts that start alike share the names of their common part.

A prefix ends where a message does, and at round offsets inside the long messages that matter most.
Their number, and the bytes read for them, are bounded however long the prompt is.
A name is the prefix's length and, in its low 32 bits, a checksum.
"""

from bisect import bisect_right
from collections.abc import Container
from functools import lru_cache
from zlib import crc32

FIRST_PIECES, LAST_PIECES = 32, 16  # A long conversation is known by its first and its latest messages.
EXACT_BYTES = 64 * 1024  # Past these, a prefix is known by its length and its last bytes.
WINDOW = 512
SHORTEST = 64
FINEST_IN_TEXT = 16  # A lone text has no message ends to tell its conversations apart.

_CHECKSUM = 0xFFFFFFFF
_BY_POSITION = 1 << 30  # In place of a length, which would take every message to add up.


def fingerprints(seed: int, pieces: list[memoryview]) -> list[int]:
    """From the shortest prefix to the longest."""
    names: list[int] = []
    last = len(pieces) - 1
    chain, before = seed, 0
    for position, piece in enumerate(pieces[:FIRST_PIECES]):
        size = len(piece)
        marked = size > SHORTEST and (position < 2 or position == last)
        marks = _marks(size, SHORTEST if last else FINEST_IN_TEXT) if marked else [size]
        exact, read = max(0, EXACT_BYTES - before), 0
        near = len(marks) if size <= exact else bisect_right(marks, exact)
        for mark in marks[:near]:
            names.append((before + mark) << 32 | (chain := crc32(piece[read:mark], chain)))
            read = mark
        if size > exact:
            head = crc32(piece[read:exact], chain)
            for mark in marks[near:]:
                chain = crc32(piece[max(0, mark - WINDOW) : mark], head)
                names.append((before + mark) << 32 | chain)
        before += size
    for position in range(max(FIRST_PIECES, len(pieces) - LAST_PIECES), len(pieces)):
        name = crc32(pieces[position][-WINDOW:], crc32(pieces[position - 1][-WINDOW:], chain))
        names.append((_BY_POSITION + position) << 32 | name)
    return names


def longest_between(
    seed: int, text: memoryview, shorter: int, longer: int, known: Container[int]
) -> int | None:
    """The longest known prefix of a lone text that lies between two of its names.

    A text that has grown has no mark near its old end, but the old text left one at each power of two
    on the way there, so halving the step finds it.
    """
    offset, end, found = shorter >> 32, longer >> 32, None
    checksum = shorter & _CHECKSUM
    head = crc32(text[:EXACT_BYTES], seed) if end > EXACT_BYTES else 0
    step = 1 << (end - offset - 1).bit_length()
    while (step := step // 2) >= FINEST_IN_TEXT:
        mark = offset + step
        if mark > EXACT_BYTES:
            probe = crc32(text[mark - WINDOW : mark], head)
        else:
            probe = crc32(text[offset:mark], checksum)
        if mark < end and (name := mark << 32 | probe) in known:
            offset, checksum, found = mark, probe, name
    return found


def _marks(size: int, step: int) -> list[int]:
    """The last three multiples of each power of two, and the end.

    Two texts that end differently share a mark near where they part, so the marks are dense near the end
    and only logarithmic in number.
    """
    marks = _round_marks(size - size % step, step)
    return marks if marks[-1:] == [size] else [*marks, size]


@lru_cache(maxsize=4096)
def _round_marks(end: int, step: int) -> list[int]:
    marks = {1 << end.bit_length() - 3} if step == FINEST_IN_TEXT else set()  # For a text that has tripled.
    while step <= end:
        top = end - end % step
        marks.update((top, top - step, top - 2 * step))
        step *= 2
    return sorted([mark for mark in marks if mark >= SHORTEST])
