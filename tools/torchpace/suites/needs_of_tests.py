"""Finds where a project says what its tests need."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchpace.basics import pyproject

# What is meant for the tests alone comes before what is meant for all development.
_NAMES = (("test", "tests", "testing"), ("dev", "develop", "devel"))
_FILES = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
)


def find(root: Path, own: list[Path]) -> tuple[str, list[str | Path]]:
    """Where they are named, and the packages or files. `own` is the tests' folder's own file."""
    data = pyproject.load(root / "pyproject.toml")
    extras = pyproject.table(data, "project.optional-dependencies")
    groups = pyproject.table(data, "dependency-groups")
    project = canonicalize_name(str(pyproject.table(data, "project").get("name")))
    for names in _NAMES:
        for name in names:
            for kind, table in ("dependency group", groups), ("extra", extras):
                if name in table:
                    packages = _expanded(table[name], project, extras, groups, set())
                    return f"the {kind} {name}", [*packages, *own]
        listed = (root / pattern.format(name) for name in names for pattern in _FILES)
        if files := own or [path for path in listed if path.is_file()][:1]:
            return str(files[0].relative_to(root)), [*files]
    return "", []


def _expanded(
    entries: list[Any],
    project: str,
    extras: Mapping[str, Any],
    groups: Mapping[str, Any],
    seen: set[str],
) -> Iterator[str]:
    """A group may include another, and either kind may name the project with its extras."""
    for entry in entries:
        if repr(entry) in seen:
            continue
        seen.add(repr(entry))
        if isinstance(entry, dict):
            within = groups.get(entry.get("include-group", ""), [])
        elif (wanted := _parsed(entry)) and canonicalize_name(wanted.name) == project:
            within = [text for extra in sorted(wanted.extras) for text in extras.get(extra, ())]
        else:
            yield str(entry)
            continue
        yield from _expanded(within, project, extras, groups, seen)


def _parsed(text: str) -> Requirement | None:
    """pip names the fault in one that cannot be read."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None
