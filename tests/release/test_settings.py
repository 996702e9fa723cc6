"""What a user of the release wrote is still read as the same values."""

import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from app.settings import SettingsError, load_settings


def plain(value):
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        return {name: plain(getattr(value, name)) for name in type(value).model_fields}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return value.resolve().relative_to(Path.cwd()).as_posix()
    return value


def load(file):
    """A `.env` is read from the working directory. The YAML files are in another one."""
    if file.suffix == ".yaml":
        return plain(load_settings(file))
    shutil.copy(file, ".env")
    try:
        return plain(load_settings())
    finally:
        Path(".env").unlink()


@pytest.fixture
def stored(release):
    shutil.copytree(release.folder / "stored", "etc")
    return sorted([*Path("etc").glob("*.yaml"), *Path("etc").glob("*.env")])


def test_every_setting_still_has_its_default(release):
    bare = load_settings(workers=["gpu:8000"], tenants=[{"name": "web", "key": "sk-web"}])
    today = {"settings": plain(load_settings()), "worker": plain(bare.workers[0])}
    release.is_kept("defaults", today | {"tenant": plain(bare.tenants[0])}, ordered=True)


def test_stored_files_still_load_to_the_same_values(release, stored, caplog):
    release.is_kept("stored-values", {file.name: load(file) for file in stored}, ordered=True)
    assert not caplog.records, "a variable is no longer known"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_stored_files_may_still_come_from_windows(stored, encoding):
    files = [file for file in stored if file.stem == "inline"]
    before = [load(file) for file in files]
    for file in files:
        file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert [load(file) for file in files] == before


def test_every_spelling_still_means_the_same(release, monkeypatch):
    def read(name, text):
        with monkeypatch.context() as patch:
            patch.setenv(f"TIDEGATE_{name.upper()}", text)
            try:
                return plain(getattr(load_settings(), name))
            except SettingsError as error:
                return f"refused: {error}"

    table = release.read("spellings")
    today = {name: {text: read(name, text) for text in table[name]} for name in table}
    release.is_kept("spellings", today, ordered=True)


def test_the_stronger_source_still_wins(monkeypatch):
    config = Path("tidegate.yaml")
    config.write_text("{port: 4, queue_size: 4, queue_timeout: 4, queue_target: 4}")
    Path(".env").write_text("TIDEGATE_PORT=3\nTIDEGATE_QUEUE_SIZE=3\nTIDEGATE_QUEUE_TIMEOUT=3")
    monkeypatch.setenv("TIDEGATE_PORT", "2")
    monkeypatch.setenv("TIDEGATE_QUEUE_SIZE", "2")
    settings = load_settings(config, port=1)
    assert [settings.port, settings.queue_size, settings.queue_timeout, settings.queue_target] == [1, 2, 3, 4]
