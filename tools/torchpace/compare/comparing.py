"""`torchpace compare`: a paired verdict for two refs or two pins."""

import shlex
import tempfile
import time
import typing
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases
from torchpace.asvlib.site import web_address
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import acceptance, trailers, verdict
from torchpace.compare.options import Options
from torchpace.compare.suites import Suites
from torchpace.errors import BrokenError, BuildError, UsageError
from torchpace.measure.process import Stopped
from torchpace.options import flags
from torchpace.options.requests import Compare
from torchpace.options.shared import FORMATS
from torchpace.reasons import why
from torchpace.records import WORKING_TREE, Build, Comparison, Verdict

# The options that choose cases, say how long to try or what to do with the verdicts.
_NOT_REPEATED = (
    "base", "head", "bench", "param", "shard", "budget", "measure_all", "accept", "fail_on",
    "machine", *FORMATS,
)  # fmt: skip


def compare(workspace: Workspace, request: Compare) -> Comparison:
    """A change must not pass by loosening the config that judges it, hence `config_of`."""
    config, base = workspace.config, request.config_of
    if not (config and base and workspace.repository.edited(base, "HEAD", config)):
        return _compare(workspace, request)
    try:
        result = _compare(workspace.configured_at(base), request)
        if result.verdict != "broken":
            return result
    except UsageError as error:
        workspace.note(f"under the base's config: {error}")
    result = _compare(workspace, request)
    result.notes.append(
        f"The base's {config.name} is missing or does not work for this change, so the change's"
        " own was used. Review it."
    )
    return result


def _compare(workspace: Workspace, request: Compare) -> Comparison:
    start, options = time.perf_counter(), Options.of(request)
    options.shard = cases.Shard.parse(request.shard) if request.shard else None
    accept = acceptance.of_flag(flags.names("accept", request.accept))
    fail_on = flags.words("fail-on", request.fail_on, typing.get_args(Verdict))
    targets = sides.targets(workspace, request.base, request.head)
    try:
        with tempfile.TemporaryDirectory(prefix="torchpace-") as folder:
            suites = Suites(workspace, targets, Path(folder), request.base_suite)
            result = _build_and_judge(suites, targets, options)
    except BrokenError as error:
        error.comparison = _failed(workspace, targets, options, error)
        raise
    result.notes += _notes(workspace, targets, result)
    result.command = _arguments(request, targets)
    result.fail_on = fail_on
    result.accept = trailers.trailers(workspace.source, targets[0].commit, targets[1].commit)
    result.accept += accept
    result.commit_url = web_address(workspace.conf.show_commit_url) or workspace.commit_url()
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
            f"This change edits {workspace.config.name}. Both sides were built with one"
            " copy of it, so that edit was not judged."
        )
    if packages := why.packages(result.base, result.head):
        notes.append(f"Packages differ: {', '.join(packages[:8])}.")
    return notes


def _arguments(request: Compare, targets: Sequence[Target]) -> list[str]:
    """By commit, since a branch's name may have stood for its merge base."""
    found = [t.pin or t.commit[:12] for t in targets if t.label != WORKING_TREE]
    for option in flags.options(Compare):
        value = getattr(request, option.name)
        if value and value != option.default and option.name not in _NOT_REPEATED:
            text = shlex.join(value) if isinstance(value, list | tuple) else value
            found.append(flags.spelled(option.name) + f"={text}" * (value is not True))
    return found


def _unbuilt(target: Target) -> Build:
    return Build(label=target.label, commit=target.commit, python="", packages={})


def _failed(
    workspace: Workspace, targets: Sequence[Target], options: Options, error: BrokenError
) -> Comparison:
    base, head = map(_unbuilt, targets)
    what = cases.Case("build" if isinstance(error, BuildError) else "suite", (), {})
    failure = verdict.unmeasured(what, None, Stopped("failed", error.summary))
    return options.result(base, head, workspace.settings.size, [failure])
