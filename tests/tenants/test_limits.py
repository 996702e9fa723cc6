"""A tenant's own limits, on a virtual clock."""

import pytest

from app.accounting.record import AttemptRecord, Record
from app.errors import InvalidApiKey, RateLimited
from app.runtime.settings import LiveSettings
from app.settings import Settings, TenantConfig
from app.tenants.bucket import TokenBucket
from app.tenants.registry import TenantRegistry
from app.tenants.tenant import PRIORITIES, Tenant
from tests.harness.clock import VirtualClock


class Caller:
    def __init__(self, **limits):
        self.clock = VirtualClock()
        self.tenant = Tenant("t", self.clock)
        self.configure(**limits)

    def configure(self, **limits):
        self.tenant.configure(TenantConfig(name="t", keys=["k"], **limits))

    def call(self, estimate=10, used=None, *, seconds=0, upload=0, admitted=True):
        record = Record("id", "chat_completions", self.clock.time - upload, workload=estimate)
        with self.tenant.allowance(record):
            self.clock.time += seconds
            if admitted:
                record.attempts.append(AttemptRecord("w", "http://w", "generic", record.began))
                record.output_tokens = estimate if used is None else used

    def refusal(self, *args, **options):
        with pytest.raises(RateLimited) as raised:
            self.call(*args, **options)
        return raised.value


def test_requests_past_the_limit_are_each_told_their_own_turn_and_succeed_then():
    caller = Caller(requests_per_minute=6)
    for _ in range(6):
        caller.call()
    hints = [caller.refusal().retry_after for _ in range(8)]
    assert hints == pytest.approx([10, 20, 30, 40, 50, 60, 60, 60])
    for caller.clock.time in hints[:6]:
        caller.call()
    assert "6 requests per minute" in caller.refusal().message


def test_tokens_are_charged_as_used_and_not_as_estimated():
    caller = Caller(tokens_per_minute=600)
    for _ in range(10):
        caller.call(500, used=10)
    caller.call(10, used=700)
    assert caller.refusal(10).retry_after == pytest.approx(21)


def test_a_request_larger_than_a_minutes_worth_runs_on_a_full_bucket():
    caller = Caller(tokens_per_minute=600)
    caller.call(1200)
    caller.clock.time = 60
    assert "tokens per minute" in caller.refusal().message
    caller.clock.time = 61
    caller.call()


def test_a_request_that_the_gateway_refuses_costs_nothing():
    caller = Caller(requests_per_minute=1, tokens_per_minute=10)
    for _ in range(3):
        caller.call(admitted=False)
    caller.call()
    caller.refusal()


def test_a_slow_upload_is_judged_by_the_present():
    caller = Caller(requests_per_minute=2)
    caller.call()
    caller.call(upload=45)
    caller.refusal()


def test_an_old_reading_of_the_clock_takes_nothing_from_a_bucket():
    bucket = TokenBucket(60, now=100)
    bucket.spend(30, now=100)
    assert [bucket.level(now) for now in (80, 100, 110)] == [30, 30, 40]


def test_at_the_concurrency_cap_the_hint_follows_how_long_the_tenants_requests_take():
    caller = Caller(max_concurrency=1)
    caller.call(seconds=20)
    with caller.tenant.allowance(Record("id", "chat_completions", 20)):
        assert caller.refusal().retry_after == 10
    caller.call()


def test_requests_at_other_replicas_count_towards_the_cap():
    caller = Caller(max_concurrency=2)
    caller.tenant.active_elsewhere = 2
    assert "2 concurrent requests" in caller.refusal().message


def test_a_reload_neither_forgives_spending_nor_refills_at_the_new_rate():
    caller = Caller(tokens_per_minute=60)
    caller.call(60)
    caller.clock.time = 10
    caller.configure(tokens_per_minute=6000)
    assert caller.tenant.tokens.level(10) == 10


@pytest.mark.parametrize(
    ("own", "asked", "given"),
    [
        ("normal", b" LOW ", "low"),
        ("high", b"normal", "normal"),
        ("normal", b"high", "normal"),
        ("low", b"normal", "low"),
        ("high", b"\xff-1", "high"),
        ("high", None, "high"),
    ],
)
def test_the_header_lowers_a_priority_and_never_raises_it(own, asked, given):
    assert PRIORITIES[Caller(priority=own).tenant.priority_for(asked)] == given


def test_a_tenant_outlives_a_change_of_its_keys():
    settings = LiveSettings(Settings(tenants=[{"name": "web", "keys": ["old", "kept"]}], api_keys=["plain"]))
    registry = TenantRegistry(settings, VirtualClock())
    web = registry.authenticate(b"old")
    assert registry.authenticate(b"plain").name == "key-1"
    settings.reload(Settings(tenants=[{"name": "web", "keys": ["kept", "new"]}]))
    assert registry.authenticate(b"new") is registry.authenticate(b"kept") is web
    for key in (b"old", b"plain", b"", None):
        with pytest.raises(InvalidApiKey):
            registry.authenticate(key)
