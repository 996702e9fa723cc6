"""Names for prefixes."""

import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.balancing.fingerprints import EXACT_BYTES, FINEST_IN_TEXT, SHORTEST, fingerprints, longest_between

TEXT = memoryview(random.Random(0).randbytes(3 * EXACT_BYTES))


@given(st.integers(SHORTEST, 2 * EXACT_BYTES) | st.integers(-600, 600).map(EXACT_BYTES.__add__), st.data())
def test_a_text_that_has_grown_finds_the_end_of_its_shorter_self(size, data):
    grown = TEXT[: size + data.draw(st.integers(1, min(2 * size, EXACT_BYTES)))]
    known, names = set(fingerprints(1, [TEXT[:size]])), fingerprints(1, [grown])
    position = max(position for position, name in enumerate(names) if name in known)
    name = longest_between(1, grown, names[position], names[position + 1], known) or names[position]
    assert size - FINEST_IN_TEXT < name >> 32 <= size


def test_a_text_that_has_tripled_shares_a_name_with_its_shorter_self():
    for size in range(SHORTEST, 3000):
        assert set(fingerprints(1, [TEXT[:size]])) & set(fingerprints(1, [TEXT[: 3 * size]])), size


def test_prompts_that_start_differently_or_name_another_model_share_nothing():
    names = set(fingerprints(1, [TEXT[:5000], TEXT[:100]]))
    assert names.isdisjoint(fingerprints(1, [memoryview(b"!" + TEXT[1:5000].tobytes()), TEXT[:100]]))
    assert names.isdisjoint(fingerprints(2, [TEXT[:5000], TEXT[:100]]))


@pytest.mark.parametrize(("pieces", "size"), [(1, 30_000_000), (3, 10_000_000), (10_000, 3000)])
def test_a_huge_prompt_has_few_names_and_is_hardly_read(pieces, size, monkeypatch):
    read = []
    monkeypatch.setattr(
        "app.balancing.fingerprints.crc32",
        lambda data, seed: read.append(len(data)) or zlib.crc32(data, seed),
    )
    assert len(fingerprints(1, [memoryview(bytes(size))] * pieces)) < 150
    assert sum(read) < 150_000
