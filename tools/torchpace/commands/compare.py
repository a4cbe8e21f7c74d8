"""`torchpace compare`: a paired verdict for two refs or two pins."""

import contextlib
import dataclasses
import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases
from torchpace.checkout import sides
from torchpace.checkout.sides import Side, Target
from torchpace.checkout.workspace import Workspace
from torchpace.decide import verdict, why
from torchpace.errors import BuildError
from torchpace.paired import base_suite
from torchpace.paired.options import Options
from torchpace.paired.pairing import Pairing
from torchpace.records import WORKING_TREE, Build, Comparison


def compare(
    workspace: Workspace,
    base: str | None,
    head: str | None,
    options: Options,
    with_base_suite: bool,
) -> Comparison:
    start = time.perf_counter()
    targets = sides.targets(workspace, base, head)
    with contextlib.ExitStack() as stack:
        workspace.step("building " + " and ".join(target.label for target in targets), 0, 1, "")
        try:
            built = stack.enter_context(sides.built(workspace, *targets))
        except BuildError as error:
            error.comparison = _unbuilt(workspace, targets, options, error)
            raise
        building = time.perf_counter() - start
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torchpace-")))
        result = _judge(workspace, built, options, with_base_suite, folder)
    result.notes += _notes(workspace, targets, result)
    result.command = _arguments(workspace, targets, options, with_base_suite)
    result.phases["building"] = building
    result.seconds = time.perf_counter() - start
    if result.shard and result.verdict == "broken":
        # That nothing at all was measured is for `merge` to say.
        broken = any(case.verdict == "broken" for case in result.cases)
        result.verdict = "broken" if broken else "skipped"
    return result


def _judge(
    workspace: Workspace,
    built: Sequence[Side],
    options: Options,
    with_base_suite: bool,
    folder: Path,
) -> Comparison:
    base, head = built
    edited = base_suite.edited(workspace, base.commit, head.commit)
    on_edits = dataclasses.replace(options, edited=edited, parts=2 if edited else 1)
    if with_base_suite:
        suite = base_suite.export(workspace, base.commit, folder / "base")
        base, head = (dataclasses.replace(side, suite=suite) for side in built)
    pairing = Pairing(workspace, base, head, options if with_base_suite else on_edits)
    result = pairing.run()
    if edited and with_base_suite:
        base_suite.try_edited(workspace, head, folder / "head", on_edits, result)
    elif edited:
        base_suite.judge_too(workspace, built, folder / "base", on_edits, result, pairing.known)
    return result


def _notes(workspace: Workspace, targets: Sequence[Target], result: Comparison) -> list[str]:
    base, head = targets
    notes = []
    if (base.commit, base.pin) == (head.commit, head.pin):
        notes.append(
            f"Both sides are the same commit, {base.commit[:8]}. To judge the last commit instead:"
            " torchpace compare HEAD^ HEAD"
        )
    if workspace.config and workspace.source.edited(base.commit, head.commit, workspace.config):
        notes.append(
            f"This change edits {workspace.config.name}. Both sides were built with the checkout's"
            " copy, so that edit was not judged."
        )
    if packages := why.packages(result.base, result.head):
        notes.append(f"Packages differ: {', '.join(packages[:8])}.")
    return notes


def _arguments(
    workspace: Workspace, targets: Sequence[Target], options: Options, with_base_suite: bool
) -> list[str]:
    """By commit, since a branch's name may have stood for its merge base."""
    settings, usual = workspace.settings, Options()
    named = [t.pin or t.commit[:12] for t in targets if t.label != WORKING_TREE]
    flags = {
        "--config": settings.config,
        "--subject": settings.subject,
        "--repo": settings.repo,
        "--python": settings.python,
        "--pytest": settings.pytest and os.path.relpath(settings.pytest, settings.folder),
        "--pytest-args": shlex.join(settings.pytest_args),
        "--size": settings.size != "quick" and settings.size,
        "--threshold": options.threshold != usual.threshold and f"{options.threshold * 100:g}%",
        "--floor": options.floor is not None and f"{options.floor * 100:g}%",
        "--allocator": not options.steady and "stock",
    }
    given = [f"{flag}={value}" for flag, value in flags.items() if value]
    return [*named, *given, *["--base-suite"] * with_base_suite]


def _unbuilt(
    workspace: Workspace, targets: Sequence[Target], options: Options, error: BuildError
) -> Comparison:
    """A failed build as a result, so that the reason reaches a pull request."""
    base, head = (Build(label=t.label, commit=t.commit, python="", packages={}) for t in targets)
    failure = verdict.unmeasured(cases.Case("build", (), {}), None, ("failed", error.summary))
    return options.result(base, head, workspace.settings.size, [failure])
