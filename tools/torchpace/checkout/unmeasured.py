"""Finds the changes of dependencies that the sides' environments do not show."""

from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchpace.basics import units
from torchpace.checkout.building import Builder
from torchpace.checkout.requirements import Line
from torchpace.errors import UsageError
from torchpace.records.comparison import REVIEW

_UNMEASURED = f"so that change is not measured. {REVIEW}"


def check(builders: Sequence[Builder]) -> None:
    note, borrowed = builders[0].workspace.caveat, builders[0].environment.borrowed
    if borrowed and _told_of_requirements(builders):
        return
    first, *others = (builder.unread for builder in builders)
    if names := {name for other in others for name, _ in first.items() ^ other.items()}:
        why = "--python gives both the same packages" if borrowed else "the config does not use it"
        note(f"The sides differ in {min(names)}, but {why}, {_UNMEASURED}")


def _told_of_requirements(builders: Sequence[Builder]) -> bool:
    """A borrowed interpreter has one set of packages, whatever each side asks for."""
    note, asked = builders[0].workspace.caveat, [builder.wanted for builder in builders]
    changed = set.union(*asked) - set.intersection(*asked)
    unmet = {
        line
        for builder, lines in zip(builders, asked, strict=True)
        for line in lines
        if not _is_met(line, builder, line in changed)
    }
    if both := changed & unmet:
        raise UsageError(
            f"only one side needs {min(line.text for line in both)}, which this interpreter lacks."
            " Leave out --python, and each side gets its own dependencies"
        )
    if changed:
        note(
            f"The sides' requirements differ ({min(line.text for line in changed)}), but --python"
            f" gives both the same packages, {_UNMEASURED}"
        )
    if unmet:
        names = units.some(sorted({line.text for line in unmet}), 8)
        note(f"The project asks for {names}, which this interpreter lacks.")
    return bool(changed)


def _is_met(line: Line, builder: Builder, changed: bool) -> bool:
    """What lies at an address is unknown, so it is taken to be here unless the address changed."""
    try:
        wanted = Requirement(line.text)
    except InvalidRequirement:
        return line.is_option or not changed
    machine = {"extra": "", "python_version": builder.environment.python}
    if wanted.marker and not wanted.marker.evaluate(machine):
        return True
    package = builder.layer.packages().get(canonicalize_name(wanted.name))
    if package is None:
        return line.constrains
    return wanted.specifier.contains(package.version, prereleases=True) and not (
        wanted.url and changed
    )
