import pytest

from tests.chaos.soak.run import soak


@pytest.mark.timeout(240)
@pytest.mark.parametrize("transport", ["native", "httpx"])
def test_a_short_soak_balances_and_leaves_nothing_behind(tmp_path, transport):
    result = soak(10_000, seed=1, folder=tmp_path, transport=transport)
    assert result.tally.problems == []
    assert all(result.harm[harm] for harm in ("killed", "frozen", "failing"))
    assert all(result.tally.endings[ending] for ending in ("served", "overload", "cancelled"))
    assert result.tally.rescued
