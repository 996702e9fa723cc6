"""schemathesis against a running gateway's own description: python -m tests.chaos.openapi --examples N."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.processes import HOST, gateway, simulator

HANG_SECONDS = 20
ADMIN_KEY = "an-admin-key-for-one-test"

# 502 to 504 are documented answers: generated limits can make a worker time out, or leave no slot.
# POST is never tried as an unexpected method, so that it cannot reach the route that adds a worker.
_CONFIG = """
[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "3xx", "4xx", "502", "503", "504"] }

[phases.coverage]
unexpected-methods = ["GET", "PUT", "PATCH", "DELETE", "OPTIONS"]
"""


def explore(*, admin, examples, seed):
    """schemathesis's report, and the problems."""
    with (
        tempfile.TemporaryDirectory() as folder,
        simulator(decode_speed=0, prefill_speed=0) as worker,
        gateway([worker], **({"admin_key": ADMIN_KEY} if admin else {})) as front,
    ):
        assert ("/admin/workers" in front.json("/openapi.json")["paths"]) == admin
        Path(folder, "schemathesis.toml").write_text(_CONFIG)
        key = {"authorization": f"Bearer {ADMIN_KEY}"}
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{front.url}/openapi.json", "--no-color"),
            # A generated worker would point the gateway at a generated address.
            "--exclude-name=POST /admin/workers",
            *("--phases=examples,coverage,fuzzing", f"--max-examples={examples}", f"--seed={seed}"),
            *(f"--request-timeout={HANG_SECONDS}", "--max-redirects=0", "--suppress-health-check=all"),
            f"--header=authorization: {key['authorization']}",
        ]
        environment = os.environ | {"no_proxy": HOST, "NO_PROXY": HOST}
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        problems = [f"schemathesis exited with status {ran.returncode}"] if ran.returncode else []
        if admin:
            front.request("DELETE", "/admin/limits", headers=key)
            # It learns the worker's name from the list, and may have drained or removed it.
            front.request("POST", "/admin/workers", {"url": worker.url}, key)
            front.request("POST", f"/admin/workers/{HOST}:{worker.port}/resume", headers=key)
            front.wait_until(lambda: front.json("/health")["workers_up"])
        status, text = front.request("POST", "/v1/completions", {"prompt": "Still there?"})
        if status != 200:
            problems.append(f"afterwards, a request got {status}: {text}")
        if count := front.metric("http_requests_total", status="500"):
            problems.append(f"the gateway counted {count:.0f} replies with status 500")
        front.wait_until(lambda: not front.metric("active_requests"))
        for line in front.log.read_text().splitlines():
            if not line.startswith("{") or json.loads(line)["level"] not in ("info", "warning"):
                problems.append(f"the log says {line}")
    return ran.stdout + ran.stderr, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=300, help="for each operation")
    parser.add_argument("--seed", type=int, default=1)
    options, failed = parser.parse_args(), False
    for admin in (False, True):
        report, problems = explore(admin=admin, examples=options.examples, seed=options.seed)
        print(f"With the admin API {'on' if admin else 'off'}:", report, *problems, sep="\n")
        failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
