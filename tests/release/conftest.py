import os

import pytest

from tests.release.releases import FOLDERS, Release
from tests.release.traffic import Traffic


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("TIDEGATE", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def traffic(start_worker, start_gateway):
    return Traffic(start_worker, start_gateway)
