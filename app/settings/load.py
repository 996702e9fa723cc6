"""Flags over the environment over `.env` over YAML. Every call reads them afresh."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from app.settings.addresses import worker_address
from app.settings.entries import WorkerConfig, distinct_workers
from app.settings.model import Settings
from app.settings.problems import SettingsError, explain
from app.settings.sources import Source, dotenv_source, environment_source, flag_source, yaml_source
from app.settings.text import canonical, read_text
from app.settings.values import as_path


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Read every source, or raise `SettingsError`. Flags that are `None` or empty count as not given."""
    sources = [flag_source({"config": config, **flags}), environment_source(os.environ)]
    sources.append(dotenv_source(Path(".env"), os.environ))
    if file := _config_file(sources):
        sources.append(file)
    try:
        settings = Settings(_build_sources=(tuple(sources), {}))
    except SettingsError:
        raise
    except ValueError as error:
        location, _ = explain(error)
        raise next(source for source in sources if source.sets(location[0])).located(error) from None
    if file and any(source.sets("workers") for source in sources[:-1]):
        return settings.model_copy(update={"workers": _with_details(settings.workers, file)})
    return settings


def _config_file(sources: list[Source]) -> Source | None:
    naming = next((source for source in sources if source.sets("config")), None)
    if naming is None:
        return None
    path = as_path(naming.values["config"])
    try:
        text = read_text(path)
    except ValueError as error:
        raise naming.located(ValueError(f"{path}: {error}"), "config") from None
    return yaml_source(path, text)


def _with_details(workers: list[WorkerConfig], file: Source) -> list[WorkerConfig]:
    """Workers named elsewhere replace the file's list, but borrow what it says about the same URLs."""
    by_url = {worker.url: worker for worker in workers}
    for index, entry in enumerate(file.entries("workers")):
        with file.locating("workers", index):
            written = {canonical(k): v for k, v in entry.items()} if isinstance(entry, Mapping) else {}
            if worker := by_url.get(worker_address(written.get("url", entry)).url):
                lender = WorkerConfig.model_validate(file.followed("workers", index, entry))
                details = lender.details() | worker.details() | {"dns": worker.dns}
                by_url[worker.url] = WorkerConfig(url=worker.url, **details)
    with file.locating("workers"):
        return distinct_workers(list(by_url.values()))
