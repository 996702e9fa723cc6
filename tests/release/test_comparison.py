"""The comparison that every other test here relies on."""

import pytest

from tests.release.releases import FOLDERS, losses

RELEASED = {"a": 1, "b": ["x", {"c": None}]}


def test_there_is_a_release_to_compare_with():
    assert FOLDERS


def test_an_addition_is_no_loss():
    assert not list(losses(RELEASED, {"a": 1, "b": [{"c": None, "d": 2}, "y", "x"], "e": 3}))


@pytest.mark.parametrize(
    "today",
    [
        {"b": RELEASED["b"]},
        *(RELEASED | {"a": other} for other in (2, True, "1", {})),
        *(RELEASED | {"b": other} for other in ([], ["x", {}], [{"c": None}], None)),
    ],
)
def test_a_removal_or_a_change_is_a_loss(today):
    assert list(losses(RELEASED, today))


@pytest.mark.parametrize("today", [[2, 1], [1, 2, 3]])
def test_an_ordered_list_must_stay_as_it_is(today):
    assert list(losses([1, 2], today, ordered=True))
