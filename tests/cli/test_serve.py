import signal
import socket
from importlib.metadata import version

import pytest
from openai import InternalServerError

# The SDK warns at every text completion.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")

INSTANT = ["--port", 0, "--decode-speed", 0, "--prefill-speed", 0]
URL = r"http://127\.0\.0\.1:\d+"


def test_the_sdk_is_served_on_every_endpoint_until_sigterm(tidegate, sdk):
    workers = [tidegate("simulate", *INSTANT, "--model", name) for name in ("one", "two")]
    first, second = (worker.wait_for(URL)[0] for worker in workers)
    gateway = tidegate("serve", "--worker", first, "--worker", second, "--port", 0, TIDEGATE_DRAIN_DELAY="0")
    client = sdk(gateway.wait_for(rf"(?i)listening.*?({URL})")[1])

    assert sorted(model.id for model in client.models.list()) == ["one", "two"]
    stream = client.chat.completions.create(
        model="one", messages=[{"role": "user", "content": "Hi"}], stream=True
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream).startswith("Simulated answer:")
    assert (
        client.completions.create(model="two", prompt="Hi", max_tokens=2).choices[0].text
        == " Simulated answer"
    )
    assert len(client.embeddings.create(model="two", input="Hi").data[0].embedding) == 384

    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.status() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve"], "--worker URL"),
        (["serve", "--worker", "ftp://127.0.0.1"], "--worker"),
        (["serve", "--port", "eighty"], "--port"),
        (["serve", "--config", "missing.yaml"], "missing.yaml"),
        (["simulate", "--slots", "0"], "slots"),
        (["simulate", "--fault", "reset", "--fault-probability", "2"], "probability"),
    ],
)
def test_a_wrong_start_gets_one_line(tidegate, arguments, cause):
    command = tidegate(*arguments)
    assert command.status() == 2
    [line] = command.output.splitlines()
    assert cause in line


@pytest.mark.parametrize("name", ["serve", "simulate"])
def test_a_taken_port_is_named(tidegate, name):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = tidegate(name, "--port", port, TIDEGATE_ADMIN_KEY="a-long-admin-key")
        assert command.status() == 2
    assert str(port) in command.output.splitlines()[-1]
    assert "Traceback" not in command.output


def test_a_simulator_can_fail_from_the_start(tidegate, sdk):
    worker = tidegate("simulate", *INSTANT, "--fault", "busy", "--fault-count", 1)
    client = sdk(worker.wait_for(URL)[0])
    with pytest.raises(InternalServerError, match="503"):
        client.completions.create(model="simulated", prompt="Hi")
    assert client.completions.create(model="simulated", prompt="Hi").choices[0].finish_reason == "stop"
    worker.process.send_signal(signal.SIGINT)
    assert worker.status() == 0


def test_the_version_is_printed(tidegate):
    command = tidegate("--version")
    assert (command.status(), command.output) == (0, f"tidegate {version('tidegate')}\n")
