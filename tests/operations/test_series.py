"""The number of series stays bounded as workers come and go."""

from app.errors import FAULT_KINDS
from app.telemetry import metrics

ADMIN = {"authorization": "Bearer k"}


async def test_only_the_latest_departed_workers_keep_their_series(start_gateway, start_worker, monkeypatch):
    monkeypatch.setattr(metrics, "GONE_WORKERS_KEPT", 2)
    worker, gateway = await start_worker(), await start_gateway(admin_key="k")
    for number in range(5):
        entry = {"url": worker.url, "name": f"pod-{number}"}
        await gateway.http.post("/admin/workers", json=entry, headers=ADMIN)
        await gateway.scrape()
        await gateway.http.delete(f"/admin/workers/pod-{number}", headers=ADMIN)
    names = [s.labels["worker"] for s in (await gateway.scrape()).samples if "worker" in s.labels]
    assert sorted(names) == sorted(["pod-3", "pod-4"] * len(FAULT_KINDS))
