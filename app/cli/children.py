"""The demo's workers: child processes that cannot outlive it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from typing import IO

_HOST = "127.0.0.1"
_START_SECONDS = 300

# The workers join this process's group. Its input closes when the demo ends in any way, SIGKILL too.
# Being in a group of their own also spares them the terminal's Ctrl-C while the gateway drains.
_WATCHDOG = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"


class StartError(Exception):
    pass


class Child:
    """One worker. It keeps its port across restarts, so that the gateway finds it again."""

    def __init__(self, name: str, command: Sequence[str], port: int, group: int, log: IO[bytes]) -> None:
        self.name = name
        self.url = f"http://{_HOST}:{port}"
        self._command = [*command, "--host", _HOST, "--port", str(port)]
        self._port = port
        self._group = group
        self._log = log
        self._process = self._spawn()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        """Replace the process. This does not wait for the new one to listen."""
        self.kill()
        self._process = self._spawn()

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._healthy():
            if not self.alive:
                raise self._failure(f"exited with status {self._process.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(f"was not healthy after {_START_SECONDS} s")
            time.sleep(0.05)

    def _spawn(self) -> subprocess.Popen[bytes]:
        # llama-server takes settings, a key among them, from its environment.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("LLAMA_ARG_", "LLAMA_API_"))
        }
        try:
            return subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                process_group=self._group,
            )
        except OSError as error:
            raise StartError(f"cannot run {self._command[0]}: {error.strerror}") from error

    def _healthy(self) -> bool:
        try:
            with closing(HTTPConnection(_HOST, self._port, timeout=2)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def _failure(self, what: str) -> StartError:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()[-10:]
        return StartError("\n  ".join([f"{self.name} {what}", *lines]))


@contextmanager
def run_workers(command: Sequence[str], count: int) -> Iterator[dict[str, Child]]:
    """Run `count` healthy copies of a server that takes --host and --port, by name, until the block ends."""
    with ExitStack() as stack:
        watchdog = stack.enter_context(
            subprocess.Popen([sys.executable, "-IS", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=0)
        )
        children = {}
        for number, port in enumerate(_free_ports(count), start=1):
            log = stack.enter_context(tempfile.TemporaryFile("a+b"))
            child = Child(f"worker-{number}", command, port, watchdog.pid, log)
            stack.callback(child.kill)
            children[child.name] = child
        for child in children.values():
            child.wait_until_healthy()
        yield children


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]
