import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from app.settings import Settings, SettingsError


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("queue_timeout", "500ms", 0.5),
        ("queue_timeout", "30 Seconds", 30),
        ("queue_timeout", "1.5m", 90),
        ("queue_timeout", "1h 30m", 5400),
        ("queue_timeout", "0,5", 0.5),
        ("heartbeat_interval", "off", 0),
        ("max_body_bytes", "32MiB", 32 * 2**20),
        ("max_body_bytes", "10 MB", 10**7),
        ("max_body_bytes", "1.5g", 3 * 2**29),
        ("max_body_bytes", "1,048,576", 2**20),
        ("kv_cache_threshold", "95 %", 0.95),
        ("kv_cache_threshold", "1", 1),
        ("max_concurrency", "010", 10),
        ("max_concurrency", "8.0", 8),
        ("max_concurrency", "2_000", 2000),
        ("max_concurrency", "2k", 2000),
        ("queue_size", "0", 0),
        ("queue_size", "NONE", None),
        ("routing", "Round-Robin", "round_robin"),
        ("continuation", "True", "on"),
        ("log_level", "WARN", "warning"),
        ("host", "[::]", "::"),
        ("metrics_prefix", "dynamo_frontend_", "dynamo_frontend"),
        ("cors_origins", "HTTPS://App.io:443/, http://[::1]:3000", ["https://app.io", "http://[::1]:3000"]),
        ("cors_origins", '["*"]', ["*"]),
        ("redis_url", "Valkeys://:Pw@r:6379/0", SecretStr("rediss://:Pw@r:6379/0")),
        ("redis_url", "unix:///run/r.sock", SecretStr("unix:///run/r.sock")),
        ("load_report_url", "https://h/p?t=1", SecretStr("https://h/p?t=1")),
        ("aliases", "a = b, b=Org/M:7b,", {"a": "Org/M:7b", "b": "Org/M:7b"}),
        ("aliases", '{"a": "b"}', {"a": "b"}),
        ("api_keys", "[\u201ca\u201d, 'b']", [SecretStr("a"), SecretStr("b")]),
        ("api_keys", '"a", "b=="', [SecretStr("a"), SecretStr("b==")]),
        ("admin_key", "none", None),
    ],
)
def test_values_are_taken_as_people_write_them(load, name, written, expected):
    assert getattr(load(env={name: written}), name) == expected


@pytest.mark.parametrize(
    ("name", "written"),
    [
        *(("queue_timeout", text) for text in ["nan", "inf", "1e999", "-1", "1,500", "5 weeks", "none"]),
        *(("max_concurrency", text) for text in ["0", "-1", "1.5", "1.000", "true", "many"]),
        *(("max_body_bytes", text) for text in ["0", "32 furlongs", "-1MiB"]),
        *(("cors_origins", text) for text in ["app.io", "https://app.io/page", "https://*.app.io"]),
        *(("aliases", text) for text in ["a=b,b=a", "a=a", "a", "a=b,a=c", '{"a": "b", "a": "c"}']),
        *(("api_keys", text) for text in [",", '[""]', "none", "Bearer hunter2", "hunter2é", "${hunter2}"]),
        ("connect_timeout", "0"),
        ("kv_cache_threshold", "95"),
        ("host", "0.0.0.0:8800"),
        ("metrics_prefix", "tide-gate"),
        ("redis_url", "http://:hunter2@r"),
        ("redis_url", "redis://:hunter2/x@r"),
        ("load_report_url", "h/hunter2"),
    ],
)
def test_wrong_or_ambiguous_values_are_refused_by_name(refusal, name, written):
    assert f"TIDEGATE_{name.upper()}" in refusal(env={name: written})


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, True])
def test_python_values_are_checked_too(value):
    with pytest.raises(ValueError, match="queue_timeout"):
        Settings(queue_timeout=value)


def test_the_buffer_fits_one_body_unless_it_is_set():
    assert Settings(max_body_bytes="1GiB").max_buffered_bytes == 2**30
    assert Settings(max_body_bytes="1GiB", max_buffered_bytes=100).max_buffered_bytes == 100


PIECES = [
    *"[]{}:,=\"'#&*!@/ \n-.%~\\é1a",
    "\\0",
    "url",
    "name",
    "key",
    "_file",
    "http://",
    ": ",
    "<<",
    "null",
]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(list(Settings.model_fields)),
    text=st.lists(st.sampled_from(PIECES), max_size=10).map("".join),
)
def test_any_text_loads_or_gets_one_line(load, name, text):
    for sources in (
        {"env": {name: text}},
        {"yaml": f"{name}: {text}"},
        {"dotenv": f"TIDEGATE_{name}={text}"},
    ):
        try:
            outcome = load(**sources)
        except SettingsError as error:
            outcome = str(error)
        assert isinstance(outcome, Settings) or len(outcome.splitlines()) == 1
