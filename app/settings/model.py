"""Every setting. A field here is also a variable and a YAML key; its type says how it may be written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from app.settings.addresses import ListenHost, Origins, RedisUrl, SecretHttpUrl
from app.settings.entries import (
    Continuation,
    TenantConfig,
    WorkerConfig,
    distinct_workers,
    tenant_entries,
    worker_entries,
)
from app.settings.numbers import (
    Count,
    Fraction,
    Limit,
    OptionalCount,
    Port,
    PositiveSeconds,
    Seconds,
    SecondsOrOff,
    Size,
)
from app.settings.problems import Invalid
from app.settings.values import (
    Aliases,
    CaFile,
    FromFile,
    Key,
    MetricsPrefix,
    OptionalKey,
    as_keys,
    as_path,
    named_values,
    one_of,
)

MIB = 2**20
Routing = Literal["prefix", "least_load", "round_robin"]
Transport = Literal["native", "httpx"]
LogLevel = Literal["debug", "info", "warning", "error"]


def _room_for_one_body(settings: dict[str, Any]) -> int:
    return int(max(512 * MIB, settings.get("max_body_bytes", 0)))


class Settings(BaseSettings):
    """Built directly, it takes only its arguments; `load_settings` brings in the other sources."""

    model_config = SettingsConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    config: Annotated[Path, BeforeValidator(as_path)] | None = None
    workers: Annotated[
        list[WorkerConfig], BeforeValidator(worker_entries), AfterValidator(distinct_workers)
    ] = []
    aliases: Aliases = {}
    host: ListenHost = "127.0.0.1"
    port: Port = 8800

    worker_concurrency: Limit = None
    max_concurrency: Limit = None
    queue_size: OptionalCount = None
    queue_timeout: Seconds = 30.0
    queue_target: Seconds = 2.0

    routing: Annotated[Routing, one_of(Routing, leastloaded="least_load")] = "prefix"
    kv_cache_threshold: Fraction = 0.95
    engine_queue_threshold: Count = 16
    migration_limit: Count = 2
    continuation: Continuation = "auto"

    connect_timeout: PositiveSeconds = 3.0
    response_timeout: PositiveSeconds = 600.0
    stall_timeout: PositiveSeconds = 60.0
    heartbeat_interval: SecondsOrOff = 15.0
    health_interval: PositiveSeconds = 2.0
    keep_alive: Seconds = 620.0
    drain_delay: Seconds = 15.0
    drain_timeout: Seconds = 600.0

    # In this order: each of the three is checked against those before it.
    api_keys: Annotated[list[Key], BeforeValidator(as_keys), FromFile] = []
    tenants: Annotated[list[TenantConfig], BeforeValidator(tenant_entries)] = []
    admin_key: Annotated[OptionalKey, FromFile] = None

    worker_api_key: Annotated[OptionalKey, FromFile] = None
    worker_ca_file: CaFile = None
    transport: Annotated[Transport, one_of(Transport)] = "native"

    max_body_bytes: Size = 32 * MIB
    max_buffered_bytes: Size = Field(default_factory=_room_for_one_body)
    cors_origins: Origins = []

    redis_url: Annotated[RedisUrl, FromFile] = None
    load_report_url: SecretHttpUrl = None
    load_report_interval: PositiveSeconds = 10.0
    metrics_prefix: MetricsPrefix = "tidegate"
    log_level: Annotated[LogLevel, one_of(LogLevel, warn="warning")] = "info"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)

    @model_validator(mode="before")
    @classmethod
    def _known_and_filled(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        return named_values(data, cls.model_fields)

    @field_validator("api_keys")
    @classmethod
    def _each_key_once(cls, keys: list[SecretStr]) -> list[SecretStr]:
        first: dict[SecretStr, int] = {}
        for index, key in enumerate(keys):
            if first.setdefault(key, index) != index:
                raise Invalid(f"repeats entry {first[key] + 1}; remove one", index)
        return keys

    @field_validator("tenants")
    @classmethod
    def _tenants_apart(cls, tenants: list[TenantConfig], info: ValidationInfo) -> list[TenantConfig]:
        owners = dict.fromkeys(info.data.get("api_keys", ()), "api_keys")
        names: set[str] = set()
        for index, tenant in enumerate(tenants):
            if tenant.name in names:
                raise Invalid(f"two tenants are named '{tenant.name}'; rename one", index)
            names.add(tenant.name)
            for key in tenant.keys:
                if key in owners:
                    raise Invalid(f"'{tenant.name}' shares a key with {owners[key]}; give it its own", index)
                owners[key] = f"tenant '{tenant.name}'"
        return tenants

    @field_validator("admin_key")
    @classmethod
    def _not_a_client_key(cls, key: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        tenants = info.data.get("tenants", ())
        if key in info.data.get("api_keys", ()) or any(key in tenant.keys for tenant in tenants):
            raise ValueError("is also a client key; choose a different one")
        return key
