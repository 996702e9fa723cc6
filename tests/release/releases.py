"""What each release offered, in a folder named after its commit. README.md says how to add one."""

import os
from pathlib import Path

import yaml

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/python.yaml"))


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.recording = os.environ.get("RECORD_RELEASE") == folder.name

    def read(self, name):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return yaml.load((self.folder / f"{name}.yaml").read_bytes(), loader)

    def write(self, name, facts):
        text = yaml.dump(facts, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=110)
        (self.folder / f"{name}.yaml").write_text(text)

    def is_kept(self, name, today, *, ordered=False):
        """Fail unless `today` has all that the release's file has. It may have more."""
        if self.recording:
            self.write(name, today)
        lost = list(losses(self.read(name), today, name, ordered))
        assert not lost, "\n".join([f"Released in {self.folder.name}, and now gone or changed:", *lost])


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def losses(released, today, path="", ordered=False):
    """Mappings may gain members. Lists may gain items and change their order, unless `ordered`."""
    if isinstance(released, dict) and isinstance(today, dict):
        for name, value in released.items():
            if name in today:
                yield from losses(value, today[name], f"{path} > {name}", ordered)
            else:
                yield f"{path} > {name} is gone"
    elif isinstance(released, list) and isinstance(today, list) and not ordered:
        for item in released:
            differences = [list(losses(item, other, path)) for other in today]
            if all(differences):
                near = differences and isinstance(item, dict)
                yield from min(differences, key=len) if near else [f"{path} lacks {item!r}"]
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from losses(*pair, f"{path} > {index}", ordered)
    elif released != today or isinstance(released, bool) != isinstance(today, bool):
        yield f"{path} was {released!r}, and is {today!r}"


def shape(value, keep=()):
    """A JSON value with types in place of its values, except under the names in `keep`."""
    if isinstance(value, dict):
        return {name: inner if name in keep else shape(inner, keep) for name, inner in value.items()}
    if isinstance(value, list):
        shapes = [shape(item, keep) for item in value]
        return [item for index, item in enumerate(shapes) if item not in shapes[:index]]
    return {str: "<string>", bool: "<boolean>", int: "<number>", float: "<number>"}.get(type(value))
