"""`compare --base-suite`: the base's benchmarks judge, so a change cannot edit its own test."""

import contextlib
import dataclasses
from pathlib import Path

from torchpace import cases
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side
from torchpace.commands import pairing
from torchpace.decide import verdict
from torchpace.errors import UsageError
from torchpace.measure import single
from torchpace.measure.bench import Bench
from torchpace.records import Comparison, Rule
from torchpace.render import terminal


def export(project: Project, commit: str, folder: Path) -> Path:
    if project.repository.path not in project.suite.parents:
        raise UsageError(f"--base-suite needs {project.suite} to be in the measured repository")
    project.repository.export(commit, folder)
    return folder / project.suite.relative_to(project.repository.path)


def try_edited(
    project: Project,
    head: Side,
    folder: Path,
    options: pairing.Options,
    result: Comparison,
    step: terminal.Step,
) -> None:
    """The base's benchmarks judged. Where the head has changed them, run the head's once too."""
    diff = "diff", "--name-only", "-z", result.base.commit, head.commit, "--", str(project.suite)
    changed = list(filter(None, project.repository.git(*diff).split("\0")))
    if not changed:
        return
    result.notes.append(
        f"This change edits the benchmarks: {', '.join(changed[:20])}. The base's benchmarks gave"
        " the verdicts, and the edited ones were run once, to see that they work."
    )
    side = dataclasses.replace(head, suite=export(project, head.commit, folder))
    with Bench([pairing.one_thread(side)]) as bench:
        inventory = bench.inventory(0)
        failures = {cases.Case(name or "suite", (), {}): r for name, r in inventory.errors.items()}
        chosen = []
        with contextlib.suppress(UsageError):  # The edit may have renamed all that -b finds.
            chosen = cases.select(inventory.cases, options.bench)
        if options.shard:
            chosen = options.shard.take(chosen)
        for done, case in enumerate(chosen):
            step("trying the edited benchmarks", done, len(chosen), case.label)
            outcome = single.run(bench, case, trial=True)
            if outcome.status == "failed":
                failures[case] = str(outcome.reason)
    for case, reason in failures.items():
        stop = "failed", f"in the edited benchmarks: {reason}"
        result.cases.append(verdict.of_case(case, [], None, stop, Rule()))
    result.verdict = verdict.overall(result.cases)
