"""Imports Redis only for a gateway that is set to use it."""

from typing import TYPE_CHECKING

from app.router.lifecycle import Router
from app.settings import SettingsError

if TYPE_CHECKING:
    from app.cluster.member import Member


def join_cluster(router: Router) -> "Member | None":
    url = router.fleet.settings.redis_url
    if url is None:
        return None
    try:
        from app.cluster.member import Member
    except ModuleNotFoundError as error:
        if error.name != "redis":
            raise
        raise SettingsError(
            "REDIS_URL is set, but the `redis` extra is not installed: pip install '.[redis]'"
        ) from None
    try:
        return Member(url.get_secret_value(), router)
    except ValueError:  # Its text may hold the password.
        raise SettingsError(
            "REDIS_URL has an option that is not valid; write it as redis://HOST:6379/0"
        ) from None
