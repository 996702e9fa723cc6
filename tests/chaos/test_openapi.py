import pytest

from tests.chaos.openapi import explore


@pytest.mark.timeout(600)
@pytest.mark.parametrize("admin", [False, True])
def test_no_generated_request_causes_a_500_or_a_hang(admin):
    report, problems = explore(admin=admin, examples=20, seed=1)
    assert problems == [], report
