import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from openai import DefaultHttpxClient, OpenAI


class Command:
    """A `tidegate` process, with its output in a file."""

    def __init__(self, arguments, directory, log, variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "app", *map(str, arguments)],
                cwd=directory,
                env=environment | variables,
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        deadline = time.monotonic() + 30
        while True:
            ended = self.process.poll() is not None
            if match := re.search(pattern, self.output):
                return match
            assert not ended, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def status(self):
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def tidegate(tmp_path):
    commands = []

    def run(*arguments, **variables):
        commands.append(Command(arguments, tmp_path, tmp_path / f"{len(commands)}.log", variables))
        return commands[-1]

    yield run
    for command in commands:
        command.kill()


@pytest.fixture
def sdk():
    with ExitStack() as stack:

        def connect(url):
            http = DefaultHttpxClient(trust_env=False)
            return stack.enter_context(
                OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, http_client=http)
            )

        yield connect
