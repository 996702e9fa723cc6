"""A misspelt model in an alias or a tenant is valid as a setting, so it can be noticed only later."""

import logging

from app.workers.fleet import Fleet

log = logging.getLogger("tidegate")


class Unserved:
    """A listener of the fleet. Once every worker has been up, it warns of each name that none has had."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._checked: object = None

    def __call__(self) -> None:
        fleet, settings = self._fleet, self._fleet.settings
        if settings is self._checked or not fleet.pools or fleet.starting:
            return
        self._checked = settings
        allowed = {name for tenant in settings.tenants for name in tenant.models or ()}
        for name in sorted(allowed - settings.aliases.keys() | set(settings.aliases.values())):
            if fleet.pool_named(name) is None:
                facts = {"model": name, "served": list(fleet.pools)}
                log.warning("an alias or a tenant names a model that no worker serves", extra=facts)
