"""Metrics, the log, traces and `/load`. They read requests' records and one snapshot, and change nothing."""

import os

# Hosts that run vLLM often set this. One gateway is one process, and in prometheus-client's
# multi-process mode /metrics would lose every gauge that is read from live state.
for _name in ("PROMETHEUS_MULTIPROC_DIR", "prometheus_multiproc_dir"):
    os.environ.pop(_name, None)
