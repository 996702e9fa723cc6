"""Imports Redis only for a gateway that is set to use it."""

from typing import TYPE_CHECKING

from pydantic import SecretStr

from app.settings import SettingsError

if TYPE_CHECKING:
    from app.cluster.store import RedisStore


def open_store(url: SecretStr) -> "RedisStore":
    try:
        from app.cluster.store import RedisStore

        return RedisStore(url.get_secret_value())
    except ModuleNotFoundError as error:
        if error.name != "redis":
            raise
        problem = "is set, but the `redis` extra is not installed: pip install '.[redis]'"
    except ValueError:  # Its text may hold the password.
        problem = "has an option that is not valid; write it as redis://HOST:6379/0"
    raise SettingsError(f"REDIS_URL {problem}")
