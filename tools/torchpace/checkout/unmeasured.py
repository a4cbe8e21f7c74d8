"""Warns of changes in the dependencies that the sides' environments do not reflect."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchpace.asvlib import config
from torchpace.basics import pyproject, units
from torchpace.checkout import dependencies, uv
from torchpace.checkout.building import Builder
from torchpace.checkout.requirements import RequirementLine
from torchpace.errors import UsageError
from torchpace.records.comparison import REVIEW

_UNMEASURED = f"so that change is not measured. {REVIEW}"


def check(builders: Sequence[Builder]) -> None:
    note, borrowed = builders[0].workspace.caveat, builders[0].environment.borrowed
    if borrowed and _check_borrowed(builders):
        return
    first, *others = map(_unused_lists, builders)
    if names := {name for other in others for name, _ in first.items() ^ other.items()}:
        why = "--python gives both the same packages" if borrowed else "the config does not use it"
        note(f"The sides differ in {min(names)}, but {why}, {_UNMEASURED}")


def _check_borrowed(builders: Sequence[Builder]) -> bool:
    """Returns whether the sides' requirements differ.

    With --python there is one set of packages, whatever each side asks for.
    """
    note, asked = builders[0].workspace.caveat, [_wanted(builder) for builder in builders]
    changed = set.union(*asked) - set.intersection(*asked)
    unmet = {
        line
        for builder, lines in zip(builders, asked, strict=True)
        for line in lines
        if not _is_met(line, builder, line in changed)
    }
    if changed_and_unmet := changed & unmet:
        raise UsageError(
            f"only one side needs {min(line.text for line in changed_and_unmet)}, which this"
            " interpreter lacks. Leave out --python, and each side gets its own dependencies"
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


def _wanted(builder: Builder) -> set[RequirementLine]:
    """What the commit asks for from outside its checkout."""
    plan = builder.plan
    project = pyproject.table(pyproject.load(builder.commands.source / config.PYPROJECT), "project")
    texts = plan.wheel.requirements if plan.wheel else project.get("dependencies", ())
    return set(map(RequirementLine, texts)) | {
        RequirementLine(line.text.partition(" --hash")[0].strip(), line.constrains)
        for line in plan.requirements.lines
        if not line.path
    }


def _is_met(line: RequirementLine, builder: Builder, changed: bool) -> bool:
    """Whether the interpreter has what the line asks for.

    What lies at an address is unknown, so it is taken to be installed unless the address changed.
    """
    try:
        requirement = Requirement(line.text)
    except InvalidRequirement:
        return line.is_option or not changed
    markers = {"extra": "", "python_version": builder.environment.python}
    if requirement.marker and not requirement.marker.evaluate(markers):
        return True
    package = builder.layer.packages().get(canonicalize_name(requirement.name))
    if package is None:
        return line.constrains
    if requirement.url and changed:
        return False
    return requirement.specifier.contains(package.version, prereleases=True)


def _unused_lists(builder: Builder) -> dict[str, bytes]:
    """The commit's lists of dependencies from which nothing is installed, by their names."""
    top, used = builder.workspace.repository.path, builder.plan.requirements.files
    contents = dependencies.read_with_includes(_lists_that_no_command_reads(builder))
    by_name = {os.path.relpath(path, builder.checkout): text for path, text in contents.items()}
    return {name: text for name, text in by_name.items() if top / name not in used}


def _lists_that_no_command_reads(builder: Builder) -> list[Path]:
    plan, source, borrowed = builder.plan, builder.commands.source, builder.environment.borrowed
    commands = [*builder.workspace.conf.build_command, *builder.workspace.conf.install_command]
    commands_run_uv = not borrowed and re.search(r"\buv\b", str(commands))
    paths = []
    if not (plan.uv_installer or commands_run_uv):
        paths += uv.settings(source, builder.checkout, ["uv.lock"])
    if borrowed:
        named = dependencies.paths_named_in(source, commands)
        paths += (path for path in named if path.suffix in (".txt", ".in"))
    if not plan.wheel and (borrowed or not plan.install_commands):
        paths.append(source / config.REQUIREMENTS)
    return paths
