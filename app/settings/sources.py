"""The four places that settings come from, as pydantic-settings sources that can say where a value stands.

The library's own sources assume UTF-8, make YAML's `007` a number and keep no line numbers.
"""

import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_settings import PydanticBaseSettingsSource

from app.settings.document import Document, Malformed
from app.settings.entries import TenantConfig, WorkerConfig, tenant_entries, worker_entries
from app.settings.files import follow_files, secret_files, setting_names
from app.settings.model import Settings
from app.settings.problems import Location, SettingsError, closest, explain
from app.settings.text import canonical, is_blank, read_text, uncomment, unquote
from app.settings.values import named_values

PREFIX = "TIDEGATE_"
# Kubernetes sets these for every Service whose name starts with "tidegate".
_SERVICE_LINK = re.compile(r"(\w+_)?(service_(host|port(_\w+)?)|port_\d+_(tcp|udp|sctp)(_\w+)?)")


# The lists of entries: each one's model, how its text is split, and its names that are not fields.
_LISTS: dict[str, tuple[type[BaseModel], Callable[[object], list[Any]], tuple[str, ...]]] = {
    "workers": (WorkerConfig, worker_entries, ()),
    "tenants": (TenantConfig, tenant_entries, ("key",)),
}

log = logging.getLogger("tidegate")


class Source(PydanticBaseSettingsSource):
    """Values by setting name. `origin` words the place of one; relative paths start at `base`."""

    def __init__(self, values: Mapping[str, Any], origin: Callable[[Location], str], base: Path) -> None:
        super().__init__(Settings)
        self.origin = origin
        self.base = base
        self.values: dict[str, Any] = {}
        with self.locating():
            self.values = named_values(values, setting_names(Settings))

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self.values.get(field_name), field_name, False

    def __call__(self) -> dict[str, Any]:
        """What no stronger source has set, so that an overridden secrets file need not exist."""
        secrets = secret_files(Settings)
        own = {n: value for n, value in self.values.items() if secrets.get(n, n) not in self.current_state}
        with self.locating():
            values = follow_files(Settings, own, self.base)
        for name in (name for name in _LISTS if name in values):
            values[name] = [self.followed(name, *entry) for entry in enumerate(self.entries(name))]
        return values

    def sets(self, name: object) -> bool:
        return name in self.values or f"{name}_file" in self.values

    def entries(self, name: str) -> list[Any]:
        _, split, _ = _LISTS[name]
        with self.locating(name):
            return split(self.values.get(name))

    def followed(self, name: str, index: int, entry: Any) -> Any:
        model, _, also = _LISTS[name]
        with self.locating(name, index):
            return follow_files(model, entry, self.base, *also) if isinstance(entry, Mapping) else entry

    @contextmanager
    def locating(self, *outer: str | int) -> Iterator[None]:
        """A ValueError inside it is told with its place in this source."""
        try:
            yield
        except ValueError as error:
            raise error if isinstance(error, SettingsError) else self.located(error, *outer) from None

    def located(self, error: ValueError, *outer: str | int) -> SettingsError:
        inner, message = explain(error)
        location = (*outer, *inner)
        # An empty last step marks the one before it as an unknown name, which only the message may show.
        if location[-1] == "":
            location, steps = location[:-1], location[:-2]
        else:
            if location[0] not in self.values and self.sets(location[0]):
                location = (f"{location[0]}_file", *location[1:])
            steps = location
        path = ", ".join(f"entry {step + 1}" if isinstance(step, int) else step for step in steps)
        origin = self.origin(location)
        return SettingsError(f"{path} ({origin}): {message}" if path else f"{origin}: {message}")


def flag_source(flags: Mapping[str, Any]) -> Source:
    def origin(location: Location) -> str:
        return "flag --" + ("worker" if location[0] == "workers" else str(location[0]).replace("_", "-"))

    return Source({name: value for name, value in flags.items() if value not in ([], (), {})}, origin, Path())


def environment_source(environ: Mapping[str, str]) -> Source:
    # Of two spellings of a name the upper-case one comes last, and wins. `docker --env-file` keeps comments.
    values = {n: v if unquote(v).startswith(("[", "{")) else uncomment(v) for n, v in environ.items()}
    return _variable_source([(n, values[n], "the environment") for n in sorted(values, reverse=True)])


def dotenv_source(path: Path, environ: Mapping[str, str]) -> Source:
    try:
        # A directory of that name is somebody's virtual environment.
        text = read_text(path) if path.exists() and not path.is_dir() else ""
    except (ValueError, OSError) as error:
        raise SettingsError(f"{path}: {error}") from None
    text = re.sub(r"(?im)^[ \t]*(set[ \t]+|export[ \t]+|\$env:)", "", text)
    variables: list[tuple[str, str, str]] = []
    earlier: dict[str, str] = {}
    for name, value, (written, line), _ in parse_stream(io.StringIO(text)):
        line += written[: len(written) - len(written.lstrip())].count("\n")
        place = f"{path} line {line}"
        # The file may be shared with other programs, whose lines are not ours to judge.
        ours = re.match(r"(?i)\s*['\"]?(tidegate[_-][\w-]*)", written)
        if name is None or value is None:
            if ours:
                raise SettingsError(f"{ours[1]} ({place}): write NAME=value, with one pair of quotes at most")
            continue
        if not re.match(r"[^=]*=\s*'", written):
            value = _expand(value, {**earlier, **environ}, f"{name} ({place})" if ours else None)
        earlier[name] = value
        variables.append((name, value, place))
    return _variable_source(variables)


def _expand(value: str, known: Mapping[str, str], where: str | None) -> str:
    atoms = list(parse_variables(value))
    for atom in atoms:
        # Expanding to nothing could turn authentication off.
        if where and isinstance(atom, Variable) and atom.default is None and atom.name not in known:
            raise SettingsError(f"{where}: its ${{...}} is not set; set it, or put the value in 'quotes'")
    return "".join(atom.resolve(known) for atom in atoms)


def _variable_source(variables: list[tuple[str, str, str]]) -> Source:
    known = setting_names(Settings)
    values: dict[str, str] = {}
    origins: dict[object, str] = {}
    for written, value, place in variables:
        whole = canonical(written.upper())
        name = whole.removeprefix(PREFIX.lower())
        if name in (whole, "client_key") or _SERVICE_LINK.fullmatch(name):
            continue
        if name.endswith("port") and re.match("(tcp|udp|sctp)://", value):
            continue
        if name not in known:
            match = closest(name, known)
            hint = f"; did you mean {PREFIX}{match.upper()}?" if match else ""
            if match in ("api_keys", "api_keys_file"):  # Going on would leave the gateway open to anyone.
                raise SettingsError(f"{written} in {place} is not a setting{hint}")
            log.warning("%s in %s is not a setting and is ignored%s", written, place, hint)
        elif not is_blank(value):
            values[name], origins[name] = value, f"{written} in {place}"
    return Source(values, lambda location: origins[location[0]], Path())


def yaml_source(path: Path, text: str) -> Source:
    try:
        # Code fences come along when YAML is copied from a page. Blanking them keeps the line numbers.
        document = Document(re.sub(r"(?m)^```\w*$", "", text))
    except ValueError as error:
        line = f" line {error.line}" if isinstance(error, Malformed) else ""
        raise SettingsError(f"{path}{line}: {error}") from None
    if not isinstance(document.data, dict | None):
        raise SettingsError(f"{path}: expected settings by name; write lines like `port: 8800`")
    data, base = document.data or {}, path.absolute().parent
    source = Source(data, lambda at: f"{path} line {document.line_of(at)}", base)
    if source.sets("config"):
        raise source.located(ValueError("one YAML file cannot name another; remove it"), "config")
    # Even in a list that a variable replaces today, a misspelt name is an error.
    for name, (model, _, also) in _LISTS.items():
        for index, entry in enumerate(source.entries(name)):
            with source.locating(name, index):
                named_values(entry if isinstance(entry, Mapping) else {}, [*setting_names(model), *also])
    return source
