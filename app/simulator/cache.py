"""A prefix cache like vLLM's: whole blocks, each named by everything before it, least recently used out."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

BLOCK_TOKENS = 16


class PrefixCache:
    def __init__(self, tokens: int) -> None:
        self._capacity = tokens // BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def match(self, model: str, prompt: Sequence[str]) -> int:
        """How many tokens need no prefill. The last one always does: it yields the first output."""
        matched = 0
        for block in _blocks(model, prompt, len(prompt) - 1):
            if block not in self._blocks:
                break
            matched += BLOCK_TOKENS
        return matched

    def store(self, model: str, tokens: Sequence[str]) -> None:
        fitting = min(len(tokens), self._capacity * BLOCK_TOKENS)
        # Backwards, so that a text loses its tail first: a block is useless without those before it.
        for block in reversed(list(_blocks(model, tokens, fitting))):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._capacity:
            self._blocks.popitem(last=False)


def _blocks(model: str, tokens: Sequence[str], count: int) -> Iterator[int]:
    name = hash(model)
    for end in range(BLOCK_TOKENS, count + 1, BLOCK_TOKENS):
        name = hash((name, *tokens[end - BLOCK_TOKENS : end]))
        yield name
