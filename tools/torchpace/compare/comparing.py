"""`torchpace compare`: a paired verdict for two refs or two pins."""

import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import acceptance, trailers, verdict
from torchpace.compare.options import Options
from torchpace.compare.suites import Suites
from torchpace.errors import BrokenError, BuildError
from torchpace.reasons import why
from torchpace.records import WORKING_TREE, Acceptance, Build, Comparison


def compare(
    workspace: Workspace,
    base: str | None,
    head: str | None,
    options: Options,
    with_base_suite: bool,
) -> Comparison:
    start = time.perf_counter()
    targets = sides.targets(workspace, base, head)
    try:
        with tempfile.TemporaryDirectory(prefix="torchpace-") as folder:
            suites = Suites(workspace, targets, Path(folder), with_base_suite)
            result = _build_and_judge(suites, targets, options)
    except BrokenError as error:
        error.comparison = _failed(workspace, targets, options, error)
        raise
    result.notes += _notes(workspace, targets, result)
    result.command = _arguments(workspace, targets, options, with_base_suite)
    result.fail_on = list(options.fail_on)
    result.accept = trailers.trailers(workspace.source, targets[0].commit, targets[1].commit)
    result.accept += (Acceptance(pattern=pattern) for pattern in options.accept)
    acceptance.apply(result)
    result.seconds = time.perf_counter() - start
    if result.shard and result.verdict == "broken":
        # That nothing at all was measured is for `merge` to say.
        broken = any(case.verdict == "broken" for case in result.cases)
        result.verdict = "broken" if broken else "skipped"
    return result


def _build_and_judge(suites: Suites, targets: Sequence[Target], options: Options) -> Comparison:
    start, workspace = time.perf_counter(), suites.building
    workspace.step("building " + " and ".join(target.label for target in targets), 0, 1, "")
    with sides.reserve_one(workspace) as environment:
        try:
            built = sides.build(workspace, environment, *targets)
        except BuildError:
            if not suites.base_judges:
                raise
            # A change that mends the build must be able to pass. The network may be the cause too.
            (head,) = sides.build(workspace, environment, targets[1])
            try:
                built = sides.build(workspace, environment, *targets)
            except BuildError as error:
                return suites.without_base(_unbuilt(targets[0]), head, options, error.summary)
        building = time.perf_counter() - start
        result = suites.judge(built, options)
    result.phases["building"] = building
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


def _unbuilt(target: Target) -> Build:
    return Build(label=target.label, commit=target.commit, python="", packages={})


def _failed(
    workspace: Workspace, targets: Sequence[Target], options: Options, error: BrokenError
) -> Comparison:
    base, head = map(_unbuilt, targets)
    what = cases.Case("build" if isinstance(error, BuildError) else "suite", (), {})
    failure = verdict.unmeasured(what, None, ("failed", error.summary))
    return options.result(base, head, workspace.settings.size, [failure])
