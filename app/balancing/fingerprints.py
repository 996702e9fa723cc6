"""Names for a prompt's prefixes. Two prompts that start alike share the names of their common part.

A prefix ends where a message does, and at round offsets inside the long messages that matter most.
Their number, and the bytes read for them, are bounded however long the prompt is.
"""

from zlib import crc32

MAX_PIECES = 64  # A conversation is known by its first messages.
EXACT_BYTES = 64 * 1024  # Past these, a prefix is known by its length and its last bytes.
WINDOW = 512
FINEST = 64


def fingerprints(seed: int, pieces: list[memoryview]) -> list[int]:
    """From the shortest prefix to the longest."""
    names: list[int] = []
    pieces = pieces[:MAX_PIECES]
    last = len(pieces) - 1
    chain, before = seed, 0
    for position, piece in enumerate(pieces):
        size = len(piece)
        marks = _marks(size) if size > FINEST and (position < 2 or position == last) else (size,)
        exact = min(size, max(0, EXACT_BYTES - before))
        read, name = 0, chain
        for mark in marks:
            if read < exact:
                upto = mark if mark < exact else exact
                name = chain = crc32(piece[read:upto], chain)
                read = upto
            if mark > exact:
                name = crc32(piece[max(0, mark - WINDOW) : mark], chain)
            names.append((before + mark) << 32 | name)
        chain, before = name, before + size
    return names


def _marks(size: int) -> list[int]:
    """The last three multiples of each power of two, and the end.

    A text that has grown by some amount shares a mark with its shorter self at about that distance
    from the old end, so the marks are dense near the end and only logarithmic in number.
    """
    marks = {size}
    step = FINEST
    while step < size:
        top = size - size % step
        marks.update((top, top - step, top - 2 * step))
        step *= 2
    return sorted([mark for mark in marks if mark > 0])
