"""The settings in force: those that were configured, with the admin API's overrides on top."""

from collections.abc import Mapping
from typing import Any

from app.runtime.signal import Signal
from app.settings import Settings


class LiveSettings:
    def __init__(self, settings: Settings) -> None:
        self.current = self.configured = settings
        self.overrides: dict[str, Any] = {}
        self.changed = Signal()

    def reload(self, new: Settings) -> None:
        """The later change wins, so an override ends only if the reload changes that very setting."""
        old, self.configured = self.configured, new
        self.override({n: v for n, v in self.overrides.items() if getattr(old, n) == getattr(new, n)})

    def override(self, values: Mapping[str, Any]) -> None:
        """Replaces all overrides. The values must have been validated."""
        self.overrides = dict(values)
        self.current = self.configured.model_copy(update=self.overrides)
        self.changed.emit()
