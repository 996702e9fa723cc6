"""Series keep their names, types and buckets. Their labels may gain values, but never names."""

import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.waiting import until

ARBITRARY = {"worker", "name"}  # Labels whose values are addresses or names of workers.


async def series(gateway, *prefixes):
    found = {}
    for family in text_string_to_metric_families((await gateway.http.get("/metrics")).text):
        if family.name.startswith(prefixes):
            names = {", ".join(sorted(sample.labels.keys() - {"le"})) for sample in family.samples}
            values = {}
            for sample in family.samples:
                for label in sorted(sample.labels.keys() - ARBITRARY):
                    values.setdefault(label, {})[sample.labels[label]] = None
            found[family.name + "_total" * (family.type == "counter")] = {
                "type": family.type,
                "labels": " or ".join(sorted(names)),
                "values": {label: list(seen) for label, seen in values.items()},
            }
    return found


async def test_every_series_is_still_exposed(release, traffic):
    gateway = await traffic.run()

    async def with_a_reading_of_the_lag():
        found = await series(gateway, "tidegate_", "http_")
        return found["tidegate_event_loop_lag_seconds"]["values"] and found

    release.is_kept("metrics", await until(with_a_reading_of_the_lag))


async def test_a_replica_still_has_the_series_of_redis(release, start_worker, start_gateway, tmp_path):
    gateway = await start_gateway(await start_worker(), redis_url=f"unix://{tmp_path}/absent")
    release.is_kept("metrics-redis", await series(gateway, "tidegate_cluster_", "tidegate_worker_share"))


@pytest.mark.skipif(sys.platform != "linux", reason="They are read from /proc.")
async def test_the_series_of_the_process_are_still_exposed(release, start_worker, start_gateway):
    release.is_kept("metrics-process", await series(await start_gateway(await start_worker()), "process_"))


async def test_the_prefix_still_starts_every_name(release, start_worker, start_gateway, tmp_path):
    settings = {"metrics_prefix": "edge", "redis_url": f"unix://{tmp_path}/absent"}
    gateway = await start_gateway(await start_worker(), **settings)
    released = [*release.read("metrics"), *release.read("metrics-redis")]
    expected = {name.replace("tidegate_", "edge_") for name in released}
    assert expected <= (await series(gateway, "")).keys()
