import re
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def pins():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    return {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}


def test_all_that_the_project_needs_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    waiting = [Requirement(text) for group in groups for text in group]
    needed = {"tidegate"}
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        # What only some platforms or Python versions need cannot be pinned from one machine.
        if name not in needed and requirement.marker is None:
            needed.add(name)
            waiting += map(Requirement, metadata.requires(name) or ())
    assert needed - pins().keys() == {"tidegate"}, "run `make pins`"
