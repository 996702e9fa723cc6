"""A load generator that others wrote counts what the gateway counts."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.benchmarks.processes import gateway, simulators
from tests.real_engine.processes import ENGINES, wait_for

REQUIREMENT = "inference-perf==0.7.0"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATE, SECONDS = 40, 5  # The fleet below answers about 10 a second.


@pytest.fixture(scope="session")
def inference_perf():
    """In an environment of its own, from conda-forge, because it needs a newer Python than Tidegate does."""
    folder = ENGINES / REQUIREMENT.replace("==", "-")
    if not (folder / "installed").exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop("inference-perf is installed with micromamba, mamba or conda, and none is on PATH")
        shutil.rmtree(folder, ignore_errors=True)
        source = "--override-channels", "--channel", "conda-forge"
        create = [conda, "create", "--quiet", "--yes", "--prefix", folder, *source, "python=3.12", "pip"]
        subprocess.run(create, check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", REQUIREMENT], check=True)
        (folder / "installed").touch()
    return folder / "bin/inference-perf"


@pytest.mark.parametrize("streaming", [True, False], ids=["stream", "unary"])
def test_inference_perf_counts_the_same_under_overload(inference_perf, tmp_path, streaming):
    with (
        simulators(2, slots=2, decode_speed=100) as workers,
        gateway(workers, queue_size=2) as front,
    ):
        lengths = {"min": 32, "max": 48, "mean": 40, "std_dev": 4, "total_count": RATE * SECONDS + 1}
        config = {
            "load": {"type": "poisson", "num_workers": 1, "stages": [{"rate": RATE, "duration": SECONDS}]},
            "api": {"type": "completion", "streaming": streaming},
            "server": {"type": "vllm", "model_name": "simulated", "base_url": front.url},
            "tokenizer": {"pretrained_model_name_or_path": TOKENIZER},
            "data": {"type": "random", "input_distribution": lengths, "output_distribution": lengths},
            "storage": {"local_storage": {"path": str(tmp_path)}},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        subprocess.run(
            [inference_perf, "--config_file", "config.yaml"], cwd=tmp_path, check=True, timeout=400
        )
        report = json.loads((tmp_path / "summary_lifecycle_metrics.json").read_text())
        successes, failures = report["successes"]["count"], report["failures"]["count"]
        print(f"inference-perf counted {successes} successes and {failures} failures")

        wait_for(lambda: front.metric("active_requests") == 0, "the requests to end")
        assert successes == front.metric("requests_total", status="success") > 0
        assert failures == front.metric("requests_total", status="error") > 0
        assert failures == front.metric("model_rejection_total")
        assert successes + failures == front.metric("requests_started_total")
        assert all(worker.json("/simulator/stats")["peak_active"] <= 2 for worker in workers)
