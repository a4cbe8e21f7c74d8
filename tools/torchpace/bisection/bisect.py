"""`torchpace bisect`: the commit that made a case slower or bigger."""

import itertools

from torchpace.bisection.search import Followed, Search, line_between
from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.compare import verdict
from torchpace.compare.options import Options
from torchpace.errors import BrokenError, UsageError
from torchpace.options.requests import Bisect
from torchpace.records import Bisection, Comparison


def bisect(workspace: Workspace, request: Bisect) -> Bisection:
    good, bad = request.good, request.bad
    if "==" in good + bad:
        raise UsageError("bisect takes commits. For releases, see: torchpace run --releases")
    first = workspace.resolve(good)
    line = line_between(workspace.repository, first, workspace.resolve(bad))
    if len(line) == 1:
        raise UsageError(f"{bad} has no commits that {good} lacks. The older commit goes first")
    if (start := line[0].hash) != first:
        workspace.note(
            f"{good} is not an ancestor of {bad}; starting from their merge base, {start[:8]}"
        )
    with sides.reserve_one(workspace) as environment:
        return _follow(Search(workspace, environment, Options.of(request), line))


def _follow(search: Search) -> Bisection:
    whole, test = search.compare(search.build(0, len(search.line) - 1), search.options)
    worse = [case for case in verdict.ordered(whole) if case.regression]
    if not worse:
        return _nothing_to_follow(whole)
    followed = Followed.of(worse[0], test)
    low, high = search.narrow(followed)
    step, _ = search.compare(search.build(low, high), search.only(followed))
    suspects = search.line[low + 1 : high + 1]
    confirmed = any(case.regression and not case.gross for case in step.cases)
    return Bisection(
        verdict="found" if confirmed else "unconfirmed",
        commits=[commit.hash for commit in suspects],
        cases=step.cases,
        skipped=search.skipped,
        subjects=[commit.subject for commit in suspects],
        regressions=worse,
        probes=search.probes,
        comparison=step,
    )


def _nothing_to_follow(whole: Comparison) -> Bisection:
    whole.command = [whole.base.label, whole.head.label]
    if whole.verdict in ("broken", "added"):
        stops = (
            f"{c.label} is {c.verdict}: {c.reason}" for c in verdict.ordered(whole) if c.reason
        )
        problem = "the two ends cannot be compared, so there is nothing to bisect"
        raise BrokenError("\n  ".join([problem, *itertools.islice(stops, 10)]))
    unsure = whole.unjudged or any(
        case.better and case.verdict == "inconclusive" for case in whole.cases
    )
    return Bisection(
        verdict="inconclusive" if unsure else "no regression", cases=whole.cases, comparison=whole
    )
