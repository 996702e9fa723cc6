"""The proxies under test, each alone on one core, and the workers, which share the other with the load."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.benchmarks.processes import HOST, ROOT, free_ports, gateway, process
from tests.deployment.redis_server import RedisServer

PROXY_CORE, LOAD_CORE = 0, 1
RIVALS = ("vllm-router==0.1.17", "smg==1.13.0")
RIVALS_FOLDER = Path("~/.cache/tidegate/routers").expanduser()
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Ready?"}]}

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 1000000;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream workers {{ {servers} keepalive 512; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://workers; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""


def cpu_seconds(proxy):
    """Of all its threads and children, in nanoseconds' resolution."""
    family = [psutil.Process(proxy.pid), *psutil.Process(proxy.pid).children(recursive=True)]
    threads = [path for member in family for path in Path(f"/proc/{member.pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


@contextlib.contextmanager
def workers():
    ports = free_ports(2)
    command = [sys.executable, "-m", "tests.benchmarks.cost.worker", *map(str, ports)]
    with process(command, ports[-1], core=LOAD_CORE) as started:
        started.wait_until(lambda: started.request("GET", "/health"))
        yield [f"http://{HOST}:{port}" for port in ports]


def tidegate(urls, **settings):
    return gateway(urls, core=PROXY_CORE, **settings)


@contextlib.contextmanager
def tidegate_at(commit, urls):
    """That commit's source, or with None the working tree's, with the packages that are installed now."""
    with tempfile.TemporaryDirectory() as folder:
        if commit is None:  # A copy too, so that both start without cached bytecode.
            shutil.copytree(ROOT / "app", Path(folder, "app"), ignore=shutil.ignore_patterns("__pycache__"))
        else:
            source = subprocess.check_output(["git", "archive", commit, "app"], cwd=ROOT)
            subprocess.run(["tar", "--extract", "--directory", folder], input=source, check=True)
        with tidegate(urls, env={"PYTHONPATH": folder}) as started:
            yield started


@contextlib.contextmanager
def tidegate_with_redis(urls):
    with RedisServer() as redis, tidegate(urls, redis_url=redis.url) as started:
        started.wait_until(lambda: started.metric("cluster_connected"))
        yield started


@contextlib.contextmanager
def _answering(command, port):
    with process(command, port, core=PROXY_CORE) as started:
        headers = {"content-type": "application/json"}
        started.wait_until(
            lambda: started.request("POST", "/v1/chat/completions", QUESTION, headers)[0] == 200
        )
        yield started


def rival_program(name):
    path = RIVALS_FOLDER / "bin" / name
    if not path.exists():
        subprocess.run([sys.executable, "-m", "venv", RIVALS_FOLDER], check=True)
        subprocess.run([RIVALS_FOLDER / "bin/pip", "install", "--quiet", *RIVALS], check=True)
    return str(path)


def _rival(program, urls):
    port, metrics_port = free_ports(2)
    command = [rival_program(program[0]), *program[1:], "--host", HOST, "--port", str(port)]
    command += ["--prometheus-host", HOST, "--prometheus-port", str(metrics_port)]
    return _answering([*command, "--policy", "round_robin", "--worker-urls", *urls], port)


def vllm_router(urls):
    return _rival(["vllm-router", "--log-level", "error"], urls)


def smg(urls):
    return _rival(["smg", "launch", "--log-level", "error", "--disable-tokenizer-autoload"], urls)


@contextlib.contextmanager
def nginx(urls):
    (port,) = free_ports(1)
    servers = " ".join(f"server {url.removeprefix('http://')};" for url in urls)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "nginx.conf")
        config.write_text(NGINX.format(folder=folder, servers=servers, port=port))
        with _answering(["nginx", "-e", "stderr", "-c", str(config)], port) as started:
            yield started
