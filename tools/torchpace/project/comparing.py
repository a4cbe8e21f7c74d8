"""`torchpace compare`: a paired verdict for two refs or two pins."""

import math
import os
import shlex
import time
from collections.abc import Sequence

from torchpace import cases
from torchpace.asvlib.site import web_address
from torchpace.basics import deadline, scratch
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import acceptance, trailers, verdict
from torchpace.compare.options import Options
from torchpace.errors import BrokenError, BuildError, Interrupted, UsageError
from torchpace.measure import protections
from torchpace.measure.process import Stopped
from torchpace.options import flags
from torchpace.options.requests import Compare
from torchpace.options.shared import FORMATS
from torchpace.project.judges import Judges, unbuilt
from torchpace.reasons import why
from torchpace.records import FAILING, WORKING_TREE, Comparison
from torchpace.records.comparison import REVIEW
from torchpace.sandbox.secrets import Secrets

# The options that choose cases, say how long to try or what to do with the verdicts.
_NOT_REPEATED = (
    "base", "head", "bench", "param", "shard", "budget", "measure_all", "accept", "fail_on",
    "deadline", "list", "command", "base_env", "head_env", *FORMATS,
)  # fmt: skip


def compare(workspace: Workspace, request: Compare) -> Comparison:
    """A change must not pass by loosening the config that judges it, hence `config_of`."""
    config, base, start = workspace.config, request.config_of, time.perf_counter()
    if not (config and base and workspace.repository.edited(base, "HEAD", config)):
        return _compare(workspace, request, start)
    try:
        result = _compare(workspace.configured_at(base), request, start)
        if result.verdict != "broken" or result.ended_by:
            return result
    except UsageError as error:
        workspace.note(f"under the base's config: {error}")
    result = _compare(workspace, request, start)
    result.notes.append(
        f"The base's {config.name} is missing or does not work for this change, so the change's"
        f" own was used. {REVIEW}"
    )
    return result


def _compare(workspace: Workspace, request: Compare, start: float) -> Comparison:
    options = Options.of(request)
    options.shard = cases.Shard.parse(request.shard) if request.shard else None
    options.listing = request.list
    accept = acceptance.of_flag(flags.names("accept", request.accept))
    fail_on = flags.words("fail-on", request.fail_on, FAILING)
    targets = sides.targets(workspace, request.base, request.head, request.variables)
    left = None if request.deadline is None else request.deadline + start - time.perf_counter()
    with scratch.folder() as folder:
        judges = Judges(workspace, targets, folder, request.base_suite)
        try:
            with deadline.within(left):
                result = judges.judge(options, math.inf if left is None else left)
        except BrokenError as error:
            what = "build" if isinstance(error, BuildError) else "suite"
            error.comparison = _failed(workspace, targets, options, what, error.summary)
            raise
        except KeyboardInterrupt as error:
            early = "it ended before the sides were built and the suite was imported"
            result = judges.so_far() or _failed(workspace, targets, options, "suite", early)
            result.ended_by = "deadline" if isinstance(error, deadline.OutOfTime) else "interrupt"
    if request.list and not any(case.verdict == "broken" for case in result.cases):
        result.verdict = "inconclusive"
    result.notes = [*dict.fromkeys(workspace.caveats), *result.notes]
    result.notes += _notes(workspace, targets, result)
    result.command = _arguments(request, targets)
    result.fail_on = [] if request.list else fail_on
    result.accept = trailers.trailers(workspace.source, targets[0].commit, targets[1].commit)
    result.accept += accept
    result.commit_url = web_address(workspace.conf.show_commit_url) or workspace.commit_url()
    acceptance.apply(result)
    result.seconds = time.perf_counter() - start
    if result.shard and result.verdict == "broken" and not result.ended_by:
        # That nothing at all was measured is for `merge` to say.
        broken = any(case.verdict == "broken" for case in result.cases)
        result.verdict = "broken" if broken else "skipped"
    if result.ended_by == "interrupt":
        raise Interrupted(result)
    result.ended_by = result.ended_by or ("list" if request.list else None)
    return result


def _notes(workspace: Workspace, targets: Sequence[Target], result: Comparison) -> list[str]:
    base, head = targets
    notes = [note for note in protections.caveats() if note not in result.notes]
    if (base.commit, base.pin, base.variables) == (head.commit, head.pin, head.variables):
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
    found = [t.pin or t.commit[:12] for t in targets if not t.label.startswith(WORKING_TREE)]
    for flag, target in zip(("--base-env", "--head-env"), targets, strict=True):
        found += (
            f"{flag}={name}={value}" for name, value in sides.masked(target.variables).items()
        )
    commands, secrets = flags.names("command", request.command), Secrets(os.environ)
    secrets.learn_from_commands(commands)
    found += (f"--command={text}" for text in commands)
    for option in flags.options(Compare):
        value = getattr(request, option.name)
        if value and value != option.default and option.name not in _NOT_REPEATED:
            text = shlex.join(value) if isinstance(value, list | tuple) else value
            found.append(flags.spelled(option.name) + f"={text}" * (value is not True))
    return list(map(secrets.in_names, found))


def _failed(
    workspace: Workspace, targets: Sequence[Target], options: Options, what: str, cause: str
) -> Comparison:
    base, head = map(unbuilt, targets)
    failure = verdict.unmeasured(cases.Case(what, (), {}), None, Stopped("failed", cause))
    return options.result(base, head, workspace.settings.size, [failure])
