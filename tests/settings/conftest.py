import os
from pathlib import Path

import pytest

from app.settings import SettingsError, load_settings


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith("TIDEGATE"):
            monkeypatch.delenv(name)


@pytest.fixture
def load(monkeypatch):
    """Load with these sources and no others. `env` names are given without the prefix."""

    def load(*, env=None, dotenv="", yaml=None, **flags):
        for name, content in {".env": dotenv, "t.yaml": yaml or ""}.items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with monkeypatch.context() as patch:
            for name, value in (env or {}).items():
                patch.setenv(f"TIDEGATE_{name.upper()}", value)
            return load_settings(None if yaml is None else Path("t.yaml"), **flags)

    return load


@pytest.fixture
def refusal(load):
    """The message for sources that must be refused. Tests spell every secret with `hunter2`."""

    def refusal(**sources):
        with pytest.raises(SettingsError) as caught:
            load(**sources)
        message = str(caught.value)
        assert len(message.splitlines()) == 1
        assert "hunter2" not in message
        return message

    return refusal
