"""Joins the comparisons of shards into the one that a single run would have given."""

import collections
import math
from collections.abc import Sequence

from torchpace import cases
from torchpace.compare import joining, verdict
from torchpace.errors import UsageError
from torchpace.records import WORKING_TREE, Comparison, TestsRun, WorkChange


def _subject(part: Comparison) -> dict[str, object]:
    return {
        "base": (part.base.commit, part.base.label),
        # One shard's output file is enough to make the next shard's working tree another commit.
        "head": (part.head.label.startswith(WORKING_TREE) or part.head.commit, part.head.label),
        "size": part.size,
        "--no-timing or --gpu": (part.timed, part.gpu),
        "allocator": part.allocator,
        "threshold or floor": (part.rule.threshold, part.rule.floor),
        "selection of cases": part.selection,
        "number of shards": (part.shard or "1/1").partition("/")[2],
    }


def _work(rows: Sequence[WorkChange]) -> list[WorkChange]:
    """Several shards' tests may have seen one function."""
    groups: dict[object, list[WorkChange]] = {}
    for row in rows:
        subject = (row.function, str(row.place).partition(":")[0]) if row.tests else row.case
        groups.setdefault((subject, row.counter, row.head > row.base), []).append(row)
    joined = [max(alike, key=lambda row: abs(math.log(row.growth))) for alike in groups.values()]
    for row, alike in zip(joined, groups.values(), strict=True):
        row.tests = sum(other.tests or 0 for other in alike) or None
    return joined


def _tests(parts: Sequence[TestsRun]) -> TestsRun | None:
    if not parts:
        return None
    sums = [name for name, field in TestsRun.model_fields.items() if field.annotation is int]
    return TestsRun(
        left_out={label: why for part in parts for label, why in part.left_out.items()},
        counted_tests=[label for part in parts for label in part.counted_tests],
        varying=[label for part in parts for label in part.varying],
        lines_not_run={
            place: function
            for place, function in parts[0].lines_not_run.items()
            if all(place in part.lines_not_run for part in parts)
        },
        **{name: sum(getattr(part, name) for part in parts) for name in sums},
    )


def _check(parts: Sequence[Comparison]) -> None:
    first = parts[0]
    for part in parts:
        for what, value in _subject(part).items():
            if value != _subject(first)[what]:
                raise UsageError(f"shards {first.shard} and {part.shard} differ in their {what}")
    present = collections.Counter(part.shard or "1/1" for part in parts)
    if repeated := [shard for shard, count in present.items() if count > 1]:
        raise UsageError(f"shard {repeated[0]} is given twice")


def _built(parts: Sequence[Comparison]) -> Sequence[Comparison]:
    """A shard that did not build knows nothing of the suite."""
    built = [part for part in parts if part.suite_cases is not None or part.tests] or parts[:1]
    if len({part.suite_cases for part in built}) > 1:
        raise UsageError("the shards differ in their set of cases")
    return built


def _join_settings(joined: Comparison, parts: Sequence[Comparison]) -> None:
    joined.rule.family = sum(part.rule.family for part in parts)
    joined.fail_on = list(dict.fromkeys(word for part in parts for word in part.fail_on))
    joined.accept = list({repr(item): item for part in parts for item in part.accept}.values())
    joined.hardware = list({str(box): box for part in parts for box in part.hardware}.values())
    joined.ended_by = max((part.ended_by for part in parts), key=lambda cause: cause or "")
    joined.seconds = max(part.seconds for part in parts)
    joined.phases = {
        name: sum(part.phases.get(name, 0) for part in parts) for name in joined.phases
    }


def join(parts: Sequence[Comparison]) -> Comparison:
    """Each shard has kept to its part of the error rate, so its verdicts stand."""
    _check(parts)
    joined = _built(parts)[0].model_copy(deep=True, update={"shard": None})
    _join_settings(joined, parts)
    # Every shard reports a build that fails.
    unique = {(case.label, case.verdict): case for part in parts for case in part.cases}
    joined.cases = [unique[key] for key in sorted(unique)]
    joined.work = _work([row for part in parts for row in part.work])
    joined.tests = _tests([part.tests for part in parts if part.tests])
    joined.edits = joining.edits(part.edits for part in parts)
    joined.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    verdict.concluded(joined)
    if len({part.head.commit for part in parts}) > 1:
        joined.notes.append("The working tree's files were not the same for every shard.")
    for shard in cases.missing_shards(part.shard or "1/1" for part in parts):
        joined.verdict = "broken"
        joined.notes.insert(0, f"Shard {shard} is missing, so its cases were not judged.")
    return joined
