from pathlib import Path

import pytest
import trustme
from pydantic import SecretStr

from app.settings import WorkerConfig


@pytest.mark.parametrize(
    ("written", "url", "name"),
    [
        ("localhost:8000/v1", "http://localhost:8000", "localhost:8000"),
        (" HTTP://GPU_1:80/V1/ ", "http://gpu_1", "gpu_1:80"),
        ("gpu:443", "https://gpu", "gpu:443"),
        ("8000", "http://127.0.0.1:8000", "127.0.0.1:8000"),
        ("[::]:8000", "http://[::1]:8000", "[::1]:8000"),
        ("FD00:0::1", "http://[fd00::1]", "[fd00::1]:80"),
        ("https://h//Team/v1/embeddings#top", "https://h/Team", "h:443/Team"),
        ("h:1/v1/team/v1", "http://h:1/v1/team", "h:1/v1/team"),
        ("h:11434/api/chat", "http://h:11434", "h:11434"),
        ("bücher.example:1", "http://xn--bcher-kva.example:1", "xn--bcher-kva.example:1"),
    ],
)
def test_urls_get_one_spelling(written, url, name):
    worker = WorkerConfig.model_validate(written)
    assert (worker.url, worker.name) == (url, name)
    assert {worker} == {WorkerConfig(url=url)}


def test_dns_and_credentials_leave_the_url_and_survive_a_round_trip():
    worker = WorkerConfig.model_validate("DNS+https://me:p%40ss@pool:8000")
    assert (worker.url, worker.dns, worker.basic_auth) == ("https://pool:8000", True, SecretStr("me:p@ss"))
    assert WorkerConfig.model_validate(worker.model_dump()) == worker


@pytest.mark.parametrize(
    "written",
    [
        *["ftp://u:hunter2@h", "http://u:hunter2/x@h", "http://u:12/hunter2@h", "h?key=hunter2", "u:hunter2"],
        *["http:/h", "http//h", "http://", "h:0", "h:70000", "::1:8000", "10.0.0.1.8000", "/run/a.sock"],
    ],
)
def test_bad_urls_are_refused_without_being_repeated(refusal, written):
    assert refusal(workers=[written]).startswith("workers, entry 1 (flag --worker): ")


@pytest.mark.parametrize("written", ["[::1]:1,b:2", "[::1]:1 b:2", '["[::1]:1", {"url": "b:2"}]'])
def test_lists_are_split_around_ipv6_brackets(load, written):
    assert [worker.name for worker in load(env={"workers": written}).workers] == ["[::1]:1", "b:2"]


def test_the_same_url_twice_is_one_worker(load):
    (worker,) = load(
        yaml="workers:\n- a:1\n- {url: 'http://A:1/v1', engine: llama.cpp, models: 'x, y'}"
    ).workers
    assert worker == WorkerConfig(url="a:1", engine="llamacpp", models=["x", "y"])


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("{url: a, slots: 1}, {url: a, slots: 2}", "another slots"),
        ("{url: a, name: x}, {url: b, name: x}", "two workers are named 'x'"),
        ("{name: x}", "needs a url"),
        ("{url: 'u:hunter2@a', key: hunter2}", "keep one"),
    ],
)
def test_contradictory_entries_are_refused(refusal, entries, expected):
    assert expected in refusal(yaml=f"workers: [{entries}]")


def test_a_flag_replaces_the_yaml_list_but_borrows_its_details(load):
    yaml = "workers:\n- {url: a:1/v1, name: big, slots: 4, key: k}\n- {url: b:2, key_file: absent}"
    assert load(yaml=yaml, workers=["c:3", "http://a:1"]).workers == [
        WorkerConfig(url="c:3"),
        WorkerConfig(url="a:1", name="big", slots=4, key="k"),
    ]


def test_a_ca_file_must_hold_a_certificate(load, refusal):
    assert "cannot read ca.pem" in refusal(env={"worker_ca_file": "ca.pem"})
    Path("ca.pem").write_text("not a certificate")
    assert "no PEM certificate" in refusal(yaml="workers: [{url: a, ca_file: ca.pem}]")
    trustme.CA().cert_pem.write_to_path("ca.pem")
    assert load(env={"worker_ca_file": "ca.pem"}).worker_ca_file == Path("ca.pem")
