"""The public Python names can still be imported, and called as they were."""

import enum
import importlib
import inspect
import tomllib
from pathlib import Path

from pydantic import BaseModel

from app import errors
from app.cli.client.calls import Client
from app.cli.load.engine import run
from app.cli.load.summary import summarise
from app.cli.load.workloads import Shape, distinct
from app.simulator import SimulatorConfig, simulate

NAMED = {
    "app.main": ["create_app"],
    "app.cli": ["main"],
    "app.cli.client.calls": ["Client"],
    "app.cli.load.engine": ["run"],
    "app.cli.load.summary": ["summarise"],
    "app.cli.load.workloads": ["Shape", "distinct"],
}


def public_names():
    own = [name for name, value in vars(errors).items() if name.isupper() or is_ours(value)]
    modules = NAMED | {"app.errors": [name for name in own if not name.startswith("_")]}
    modules |= {name: importlib.import_module(name).__all__ for name in ("app.settings", "app.simulator")}
    return {
        f"{module}:{name}": getattr(importlib.import_module(module), name)
        for module, names in modules.items()
        for name in names
    }


def is_ours(value):
    return getattr(value, "__module__", "").startswith("app.")


def parameters(value):
    """How each can be given, and its default. One with no default is required."""
    if inspect.isclass(value) and issubclass(value, BaseModel):  # test_settings.py has their defaults.
        return {
            n: {} if field.is_required() else {"optional": True} for n, field in value.model_fields.items()
        }
    found = {}
    for position, each in enumerate(inspect.signature(value).parameters.values()):
        facts = found[each.name] = {}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["position"] = position
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["keyword"] = True
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts["optional"] = True
        elif each.default is not each.empty:
            is_plain = isinstance(each.default, int | float | str | None)
            facts["default"] = each.default if is_plain else repr(each.default)
    return found


def describe(value):
    if not callable(value):
        return {"items": list(value)} if isinstance(value, tuple) else {}
    if isinstance(value, enum.EnumType):
        return {"members": {member.name: member.value for member in value}}
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        return {"async": inspect.iscoroutinefunction(value), "parameters": parameters(value)}
    facts = {"bases": [base.__name__ for base in value.__mro__[1:-2] if not base.__name__.startswith("_")]}
    if issubclass(value, errors.GatewayError):
        error = value("Why.", param="model", detail="More.", retry_after=2)
        members = {name: getattr(error, name) for name in dir(error) if name not in dir(Exception())}
        public = {name: member for name, member in members.items() if not name.startswith("_")}
        facts["attributes"] = {name: "<method>" if callable(m) else m for name, m in public.items()}
    return facts | ({"parameters": parameters(value)} if value is errors.GatewayError else {})


def test_every_public_name_is_still_there(release):
    release.is_kept("python", {name: describe(value) for name, value in public_names().items()})


def test_no_call_needs_a_new_argument(release):
    today = public_names()
    for name, released in release.read("python").items():
        if "parameters" in released:
            now = parameters(today[name])
            required = {each for each in now if not now[each].keys() & {"default", "optional"}}
            assert required <= released["parameters"].keys(), name


def test_the_command_is_still_installed_from_the_same_function():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["scripts"]["tidegate"] == "app.cli:main"


def test_the_functions_on_errors_still_give_the_same_answers():
    full, fault = errors.ResourceExhausted("Full."), errors.Disconnected("Cut.")
    assert (errors.kind_of(full), errors.kind_of(fault)) == ("overload", "disconnect")
    assert (errors.verdict(fault), errors.exhaustion_behind(fault)) == (fault, None)
    fault.__cause__ = full
    assert (errors.verdict(fault), errors.exhaustion_behind(fault), fault.migratable) == (full, full, False)
    assert errors.verdict(KeyError()).code == "internal_error"


async def test_the_documented_load_generator_still_runs():
    config = SimulatorConfig(decode_speed=0, prefill_speed=0)
    async with simulate(config) as worker, Client(f"127.0.0.1:{worker.port}") as client:
        records = await run(client, distinct(Shape("simulated")), rate=500, requests=2)
    assert summarise(records).outcomes["ok"] == 2
