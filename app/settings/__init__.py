"""What the operator asked for: flags, environment, `.env` and YAML as one validated, frozen object."""

from app.settings.entries import TenantConfig, WorkerConfig
from app.settings.load import load_settings
from app.settings.model import Settings
from app.settings.problems import SettingsError

__all__ = ["Settings", "SettingsError", "TenantConfig", "WorkerConfig", "load_settings"]
