"""JSON is parsed in C, where the fuzzer is blind and most byte changes end. So swap whole values too."""

import re
from random import Random

AWKWARD = (
    *(b"null", b"true", b"false", b"0", b"-1", b"2", b"1.5", b"1e999", b"NaN", b"-Infinity"),
    *(b"9" * 19, b"9" * 30, b"9" * 4300, b"9" * 4301, b"[]", b"{}", b"[null]", b"[[]]", b"[{}]", b'{"a":1}'),
    *(b'""', b'" "', b'"\\n\\n"', b'"\\ud83d"', b'"\\ude00"', b'"\\u0000"', b'"\xff"', b'"\xed\xa0\x80"'),
    *(b'"abort"', b'"error"', b'"assistant"', b'"<think>"', b'"response.failed"', b'"\\\\u12"'),
    *(b"[" * depth + b"]" * depth for depth in (250, 600, 960, 1100)),
)
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[\w.+-]+|\{[^{}]*\}|\[[^\[\]]*\]')


def swap_value(data, seed):
    rng = Random(seed)
    starts = [found.end() for found in re.finditer(rb"[:,\[{] ?", data)]
    tokens = [
        found for start in rng.sample(starts, min(8, len(starts))) if (found := _TOKEN.match(data, start))
    ]
    if not tokens:
        return data
    old, new = tokens[0], rng.choice(AWKWARD) if rng.random() < 0.8 else tokens[-1][0]
    if data[old.end() : old.end() + 1] == b":":  # A name: put a new member before it.
        name = rng.choice((old[0], tokens[-1][0], b'"x"', rng.choice(AWKWARD)))
        new = b"%b:%b,%b" % (name, new, old[0])
    return data[: old.start()] + new + data[old.end() :]
