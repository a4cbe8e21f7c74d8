"""`torchpace compare`: a paired verdict for two refs or two pins."""

import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases
from torchpace.asvlib.environments import Environment
from torchpace.asvlib.site import web_address
from torchpace.basics import deadline, scratch
from torchpace.checkout import sides
from torchpace.checkout.sides import Target
from torchpace.checkout.workspace import Workspace
from torchpace.compare import acceptance, trailers, verdict
from torchpace.compare.options import Options
from torchpace.compare.pipeline import PairedComparison
from torchpace.compare.versions import SuiteVersions
from torchpace.errors import BrokenError, BuildError, Interrupted, UsageError
from torchpace.measure import protections
from torchpace.measure.process import Stopped
from torchpace.options import flags
from torchpace.options.requests import Compare
from torchpace.options.shared import FORMATS
from torchpace.reasons import why
from torchpace.records import WORKING_TREE, Build, Comparison
from torchpace.records.comparison import REVIEW, TOO_EARLY
from torchpace.report import findings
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
    fail_on = acceptance.fail_on(request.fail_on)
    targets = sides.targets(workspace, request.base, request.head, request.variables)
    left = None if request.deadline is None else request.deadline + start - time.perf_counter()
    options.ends_at = None if left is None else time.monotonic() + left
    caveats: list[str] = []
    workspace.caveat = caveats.append
    with scratch.folder() as folder:
        result = _Command(workspace, targets, options, folder, request.base_suite).run(left)
    result.notes = [*dict.fromkeys(caveats), *result.notes]
    result.notes += _notes(workspace, targets, result)
    result.command = _arguments(request, targets)
    result.fail_on = [] if request.list else fail_on
    result.notes += acceptance.cannot_fail(result)
    result.accept = trailers.trailers(workspace.source, targets[0].commit, targets[1].commit)
    result.accept += accept
    result.commit_url = web_address(workspace.conf.show_commit_url) or workspace.commit_url()
    acceptance.apply(result)
    result.seconds = time.perf_counter() - start
    _settle_partial(result, request.list)
    result.findings = findings.of(result)
    if result.ended_by == "interrupt":
        raise Interrupted(result)
    return result


def _settle_partial(result: Comparison, listing: bool) -> None:
    """A list and a shard are not broken for having measured nothing."""
    if not any(case.verdict == "broken" for case in result.cases):
        if listing:
            result.verdict = "inconclusive"
        elif result.shard and result.verdict == "broken" and not result.ended_by:
            result.verdict = "skipped"
    result.ended_by = result.ended_by or ("list" if listing else None)


class _Command:
    """Builds the sides, and has every suite judge them. Commits' suites are written to `folder`."""

    def __init__(
        self,
        workspace: Workspace,
        targets: Sequence[Target],
        options: Options,
        folder: Path,
        base_judges: bool,
    ) -> None:
        self._targets, self._options, self._base_judges = targets, options, base_judges
        commits, top = [target.commit for target in targets], workspace.repository.path
        named = (suite.placed_in(top) for suite in workspace.named_suites)
        versions = {
            suite: SuiteVersions(workspace, suite, commits, folder, base_judges)
            for suite in named
            if suite in workspace.suites or (base_judges and suite.places)
        }
        # A change must not be left to the other suites by deleting one that judges it.
        self._versions = [
            v for suite, v in versions.items() if suite in workspace.suites or v.of_base
        ]
        self._workspace = workspace.with_suites([suite.to_build for suite in self._versions])
        self._test: PairedComparison | None = None
        self._building = 0.0

    def run(self, seconds: float | None) -> Comparison:
        """`seconds` are those that are left before the deadline."""
        try:
            with deadline.within(seconds), sides.reserve_one(self._workspace) as environment:
                result = self._judge(environment)
        except BrokenError as error:
            what = "build" if isinstance(error, BuildError) else "suite"
            error.comparison = self._failed(what, error.summary)
            raise
        except KeyboardInterrupt as error:
            result = (self._test and self._test.so_far()) or self._failed("suite", TOO_EARLY)
            result.ended_by = "deadline" if isinstance(error, deadline.OutOfTime) else "interrupt"
        result.phases["building"] = self._building
        return result

    def _judge(self, environment: Environment) -> Comparison:
        try:
            base, head = self._build(environment, self._targets)
        except BuildError:
            if not (self._base_judges and self._workspace.suites[0].policy.must_run):
                raise
            # A change that mends the build must be able to pass. Or the network was at fault.
            (head,) = self._build(environment, self._targets[1:])
            try:
                base, head = self._build(environment, self._targets)
            except BuildError as error:
                unbuilt = _unbuilt(self._targets[0])
                return self._versions[0].without_base(unbuilt, head, self._options, error.summary)
        self._test = PairedComparison(
            self._workspace, base, head, self._options, versions=self._versions
        )
        return self._test.run()

    def _build(self, environment: Environment, targets: Sequence[Target]) -> list[sides.Side]:
        start, labels = time.perf_counter(), " and ".join(target.label for target in targets)
        self._workspace.step(f"building {labels}", 0, 1, "")
        try:
            return sides.build(self._workspace, environment, *targets)
        finally:
            self._building += time.perf_counter() - start

    def _failed(self, what: str, cause: str) -> Comparison:
        base, head = map(_unbuilt, self._targets)
        failure = verdict.unmeasured(cases.Case(what, (), {}), None, Stopped("failed", cause))
        return self._options.result(base, head, self._workspace.settings.size, [failure])


def _unbuilt(target: Target) -> Build:
    return Build(label=target.label, commit=target.commit, python="", packages={})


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
    words = [t.pin or t.commit[:12] for t in targets if not t.label.startswith(WORKING_TREE)]
    for flag, target in zip(("--base-env", "--head-env"), targets, strict=True):
        words += (
            f"{flag}={name}={value}" for name, value in sides.masked(target.variables).items()
        )
    commands, secrets = flags.names("command", request.command), Secrets(os.environ)
    secrets.learn_from_commands(commands)
    words += (f"--command={text}" for text in commands)
    for option in flags.options(Compare):
        value = getattr(request, option.name)
        if value and value != option.default and option.name not in _NOT_REPEATED:
            text = shlex.join(value) if isinstance(value, list | tuple) else value
            flag = flags.spelled(option.name)
            words.append(flag if value is True else f"{flag}={text}")
    return list(map(secrets.in_names, words))
