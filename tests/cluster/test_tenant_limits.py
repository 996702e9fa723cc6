"""What one replica charges its tenants for the others' spending."""

import pytest

from app.cluster.state import ReplicaState, TenantUsage
from app.cluster.tenant_limits import SharedTenantLimits
from app.runtime.settings import LiveSettings
from app.settings import Settings
from app.tenants.registry import TenantRegistry
from tests.harness.clock import VirtualClock


@pytest.fixture
def replica():
    settings = Settings(tenants=[{"name": "a", "keys": ["k"], "requests_per_minute": 100}])
    registry = TenantRegistry(LiveSettings(settings), VirtualClock())
    limits, bucket = SharedTenantLimits(registry), registry.tenants["a"].requests

    def hear(**others):
        """Each other replica's total and level, or None if it has nothing to report. Gives our level."""
        reports = {
            name: {"a": TenantUsage(0, (o[0], 0), (o[1], None))} if o else {} for name, o in others.items()
        }
        limits.learn({name: ReplicaState(1, {}, report) for name, report in reports.items()}, 0)
        return bucket.level(0)

    hear()
    return hear, bucket


def test_a_replica_that_comes_back_is_not_charged_for_again(replica):
    hear, _ = replica
    assert hear(b=(60, 40)) == hear() == hear(b=(60, 40)) == 40
    assert hear(b=(70, 30)) == 30


def test_first_bursts_at_two_replicas_add_up(replica):
    hear, bucket = replica
    hear(b=None)
    bucket.spend(30, 0)
    assert hear(b=(30, 70)) == 40
