"""The tokenizer and the "model": prose that depends on nothing but the prompt.

An answer opens with a marker word, and what precedes the marker seeds the rest. So any process can
tell that a prompt ends in the first part of an answer, and write the rest. Tokenizing an answer, or
any number of its first tokens, gives back exactly those tokens.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from random import Random

START_TOKEN = "<|start|>"
_MARKER = "Simulated"
_TOKEN = re.compile(r" ?\w{1,16}|<\|[a-z]{1,16}\|>\n?| ?[^\w\s]|\n\n|\s")
_SHORTEST_SENTENCE = 6


def _words(text: str) -> tuple[str, ...]:
    return tuple(f" {word}" for word in text.split())


_ARTICLES = _words("the one every that another each this some")
_ADJECTIVES = _words(
    "quiet grey distant patient narrow salty bright ancient restless weathered silver steady hidden "
    "drowsy northern heavy small careful misty green lonely swift crooked gentle"
)
_NOUNS = _words(
    "harbour ferry lighthouse pilot gull current anchor sailor channel beacon island keeper barge "
    "heron breeze rope lantern reef trawler bridge wave compass seal pier captain buoy cloud net "
    "schooner marsh bell dune"
)
_VERBS = _words(
    "follows greets passes watches guides circles meets shelters finds signals awaits crosses "
    "remembers outruns nudges hails shadows joins leaves wakes"
)
_PREPOSITIONS = _words("near beyond beside behind under past toward before")
_CONJUNCTIONS = _words("and while but until because so")


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def token_id(token: str) -> int:
    return zlib.crc32(token.encode()) % 1_000_000


def write(
    prompt: str, *, length: int, limit: int, resume: bool, endless: bool, choice: int, quote: str | None
) -> list[str]:
    """The tokens that follow `prompt`, at most `limit` of them.

    A whole answer has `length` tokens, unless it is `endless`. With `resume`, the part of it that
    the prompt already holds is left out. `quote` is a tool's result, for the answer to mention.
    """

    def answer(before: str) -> Iterator[str]:
        seed = zlib.crc32(before.rstrip().encode()) + (choice << 32)
        opening = _opening(quote)
        tokens = chain(opening, _prose(Random(seed).random, length - len(opening)))
        return tokens if endless else islice(tokens, length)

    start = prompt.rfind(_MARKER) if resume else -1
    if start >= 0 and (rest := _after(prompt[start:], answer(prompt[:start]))) is not None:
        return list(islice(rest, limit))
    tokens = list(islice(answer(prompt), limit))
    if tokens and prompt and not prompt.endswith("\n"):
        tokens[0] = f" {tokens[0]}"
    return tokens


def _after(written: str, tokens: Iterator[str]) -> Iterator[str] | None:
    """What is left of `tokens` after `written`, or None if they do not start with it."""
    position = 0
    for token in tokens:
        if not written.startswith(token, position):
            part = written[position:]
            return chain([token[len(part) :]], tokens) if token.startswith(part) else None
        position += len(token)
    return tokens if position == len(written) else None


def _opening(quote: str | None) -> list[str]:
    if quote is None:
        return [_MARKER, " answer", ":"]
    # The marker must stand only once in an answer.
    quote = " ".join(quote[:80].replace(_MARKER, _MARKER.lower()).split())
    return tokenize(f'{_MARKER} answer: The tool returned "{quote}".')


def _prose(random: Callable[[], float], left: int) -> Iterator[str]:
    """Sentences without end, one of which closes on token number `left`."""
    in_paragraph = 0
    while True:
        new_paragraph = in_paragraph >= 2 + 2 * random() and not 0 <= left <= _SHORTEST_SENTENCE
        if new_paragraph:
            yield "\n\n"
            left -= 1
            in_paragraph = 0
        size = _SHORTEST_SENTENCE + int(random() * 12)
        if _SHORTEST_SENTENCE <= left < size + _SHORTEST_SENTENCE:
            size = left
        sentence = _sentence(random, size)
        sentence[0] = (sentence[0].lstrip() if new_paragraph else sentence[0]).title()
        yield from sentence
        left -= size
        in_paragraph += 1


def _sentence(random: Callable[[], float], size: int) -> list[str]:
    clauses, spare = divmod(size - _SHORTEST_SENTENCE, 7)
    places, adjectives = divmod(spare, 3)

    # Only Random.random() is promised to give the same numbers on every version of Python.
    def pick(words: Sequence[str]) -> str:
        return words[int(random() * len(words))]

    def thing() -> list[str]:
        nonlocal adjectives
        adjectives -= 1
        return [pick(_ARTICLES), *([pick(_ADJECTIVES)] if adjectives >= 0 else []), pick(_NOUNS)]

    words = [*thing(), pick(_VERBS), *thing()]
    for _ in range(places):
        words += [pick(_PREPOSITIONS), *thing()]
    for _ in range(clauses):
        words += [",", pick(_CONJUNCTIONS), *thing(), pick(_VERBS), *thing()]
    return [*words, "."]
