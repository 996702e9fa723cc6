"""What an error's type promises."""

import asyncio

import pytest

from app import errors
from app.errors import Disconnected, GatewayError, ResourceExhausted, WorkerBusy, verdict


def chained(*links, explicit=True):
    """Raises each link while handling the one before, and returns the last."""
    try:
        if len(links) == 1:
            raise links[0]
        try:
            raise chained(*links[:-1], explicit=explicit)
        except Exception as cause:
            if explicit:
                raise links[-1] from cause
            raise links[-1]  # noqa: B904
    except Exception as error:
        return error


def test_a_full_fleet_is_final_and_one_busy_worker_is_not():
    assert not ResourceExhausted("full").migratable
    assert WorkerBusy("busy").migratable


def test_an_error_may_not_move_unless_its_type_says_so():
    assert not GatewayError("new").migratable


@pytest.mark.parametrize("explicit", [True, False])
@pytest.mark.parametrize("between", [(), (RuntimeError,), (OSError, Disconnected)])
def test_exhaustion_is_final_and_an_overload_also_as_a_cause(between, explicit):
    full = ResourceExhausted("full")
    error = chained(full, *(kind("step") for kind in between), Disconnected("cut"), explicit=explicit)
    assert not error.migratable
    assert verdict(error) is full


def test_other_causes_leave_a_fault_migratable_even_in_a_cycle():
    first, second = Disconnected("cut"), OSError()
    first.__cause__, second.__cause__ = second, first
    assert first.migratable
    assert verdict(first) is first


def test_a_bug_is_a_500_that_does_not_repeat_its_text():
    told = verdict(KeyError("a secret"))
    assert (told.status, told.code) == (500, "internal_error")
    assert "secret" not in told.message + told.detail


def test_a_request_that_the_server_cancels_is_told_to_go_elsewhere():
    assert verdict(asyncio.CancelledError()).code == "no_worker_available"


def test_a_kept_error_has_its_facts_and_not_its_traceback():
    kept = chained(ResourceExhausted("full", retry_after=3, detail="why")).detached()
    assert (kept.message, kept.retry_after, kept.detail, kept.__traceback__) == ("full", 3, "why", None)


@pytest.mark.parametrize(
    ("kind", "status", "code", "label"),
    [
        (errors.InvalidRequest, 400, "invalid_request", "validation"),
        (errors.InvalidApiKey, 401, "invalid_api_key", "auth"),
        (errors.ModelNotFound, 404, "model_not_found", "not_found"),
        (errors.EndpointNotSupported, 404, "endpoint_not_supported", "not_found"),
        (errors.UploadStalled, 408, "request_timeout", "cancelled"),
        (errors.RequestTooLarge, 413, "request_too_large", "validation"),
        (errors.RateLimited, 429, "rate_limit_exceeded", "rate_limited"),
        (errors.WorkerFault, 502, "upstream_error", "upstream"),
        (errors.ResourceExhausted, 503, "resource_exhausted", "overload"),
        (errors.NoWorkerAvailable, 503, "no_worker_available", "unavailable"),
        (errors.ResponseTimeout, 504, "upstream_timeout", "response_timeout"),
    ],
)
def test_public_statuses_codes_and_labels_do_not_change(kind, status, code, label):
    assert (kind.status, kind.code, kind.error_type) == (status, code, label)
