"""Where a change edits the benchmarks, the base's judge it too: it cannot edit its own test."""

import dataclasses
import zlib
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases, units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.decide import syntax, verdict
from torchpace.errors import BrokenError, UsageError
from torchpace.measure import single
from torchpace.measure.launcher import Launcher
from torchpace.paired.options import Options
from torchpace.paired.pairing import Pairing
from torchpace.records import CaseVerdict, Comparison


def export(workspace: Workspace, commit: str, folder: Path) -> Path:
    if workspace.repository.path not in workspace.suite.parents:
        raise UsageError(f"--base-suite needs {workspace.suite} to be in the measured repository")
    workspace.source.export(commit, folder)
    return folder / workspace.suite.relative_to(workspace.repository.path)


def edited(workspace: Workspace, base: str, head: str) -> list[str]:
    """The suite's files that differ in more than docstrings and comments, by their paths in it."""
    source = workspace.source

    def meaning(commit: str, name: str) -> bytes:
        return syntax.meaning((source.ask("cat-file", "blob", f"{commit}:{name}") or "!").encode())

    if source.path not in workspace.suite.parents:
        return []
    return [
        (source.path / name).relative_to(workspace.suite).as_posix()
        for name in source.edited(base, head, workspace.suite)
        if not name.endswith((".md", ".rst"))
        and not (name.endswith(".py") and meaning(base, name) == meaning(head, name))
    ]


def _announcement(workspace: Workspace, files: Sequence[str]) -> str:
    folder = workspace.suite.relative_to(workspace.repository.path)
    return f"This change edits the benchmarks: {units.some([str(folder / f) for f in files], 20)}."


def judge_too(
    workspace: Workspace,
    sides: Sequence[Side],
    folder: Path,
    options: Options,
    result: Comparison,
    known: Sequence[Case],
) -> None:
    """The checkout's benchmarks have judged. Compare what they may have lost with the base's."""
    result.notes.append(
        f"{_announcement(workspace, options.edited)} The base's version of each was compared too."
    )
    suite = export(workspace, sides[0].commit, folder)
    if not (suite / "__init__.py").is_file():
        return
    rows = {row.label: place for place, row in enumerate(result.cases)}
    labels = {case.label for case in known}
    modules = {name.removesuffix(".py").replace("/", ".") + "." for name in options.edited}
    # Any benchmark may rest on a file that holds none.
    shared = any(not any(case.name.startswith(module) for case in known) for module in modules)
    shard = options.shard or cases.Shard(1, 1)

    def wanted(case: Case) -> bool:
        if case.label not in labels:
            return zlib.crc32(case.label.encode()) % shard.total == shard.number - 1
        return case.label in rows and (shared or case.name.startswith(tuple(modules)))

    again = dataclasses.replace(
        options, selection=cases.Selection(), shard=None, parts=options.rule().parts, edited=(),
        only=lambda case: options.selection.matches(case) and wanted(case),
    )  # fmt: skip
    base, head = (dataclasses.replace(side, suite=suite) for side in sides)
    try:
        second = Pairing(workspace, base, head, again, "the base's benchmarks: ").run()
    except BrokenError:
        return
    for row in second.cases:
        if row.label in rows:
            result.cases[rows[row.label]] = _sterner(result.cases[rows[row.label]], row)
        elif _base_ran(row):
            result.cases.append(_deleted(row))
    result.notes = list(dict.fromkeys(result.notes + second.notes))
    result.not_benchmarked = [
        name for name in result.not_benchmarked if name in second.not_benchmarked
    ]
    result.verdict = verdict.overall(result.cases)


def _base_ran(row: CaseVerdict) -> bool:
    return row.verdict not in ("added", "skipped") and not str(row.reason).endswith(
        verdict.BASE_TOO
    )


def _sterner(new: CaseVerdict, old: CaseVerdict) -> CaseVerdict:
    """Of a case's verdicts under its edited benchmark and under the base's."""
    lost = new.verdict in ("added", "skipped", "removed")
    compared = bool(old.pairs) or (old.basis == "identical" and new.verdict == "added")
    worse = (old.regression, old.suspect) > (new.regression, new.suspect)
    if new.verdict == "skipped" and old.verdict in ("broken", "removed") and _base_ran(old):
        new.verdict = "removed"
        new.reason = f"its benchmark now skips ({new.reason}), and the base's stops: {old.reason}"
    if new.verdict == "broken" or not (worse or (lost and compared)):
        return new
    edit = f"; the edited one is {new.verdict}" + (f": {new.reason}" if new.reason else "")
    old.reason = "; ".join(filter(None, [old.reason, "compared with the base's benchmark" + edit]))
    return old


def _deleted(row: CaseVerdict) -> CaseVerdict:
    reason = "this change deletes its benchmark"
    if row.verdict in ("broken", "removed"):
        reason += f", and the head cannot run it: {row.reason}"
    elif not (row.regression or row.suspect):
        reason += f", which reads {row.verdict} on the head"
    row.reason, row.verdict = reason, row.verdict if row.regression or row.suspect else "removed"
    return row


def try_edited(
    workspace: Workspace,
    head: Side,
    folder: Path,
    options: Options,
    result: Comparison,
) -> None:
    """`--base-suite`: only the base's benchmarks have judged. Run the edited ones once."""
    result.notes.append(
        f"{_announcement(workspace, options.edited)} The base's benchmarks gave the verdicts,"
        " and the edited ones were run once, to see that they work."
    )
    side = dataclasses.replace(head, suite=export(workspace, head.commit, folder))
    with Launcher([side]) as launcher:
        inventory = launcher.inventory(0)
        failures = {Case(name or "suite", (), {}): r for name, r in inventory.errors.items()}
        chosen = [case for case in inventory.cases if options.selection.matches(case)]
        if options.shard:
            chosen = options.shard.take(chosen)
        for done, case in enumerate(chosen):
            workspace.step("trying the edited benchmarks", done, len(chosen), case.label)
            outcome = single.run(launcher, case, once=True)
            if outcome.status == "failed":
                failures[case] = str(outcome.reason)
    for case, reason in failures.items():
        stop = "failed", f"in the edited benchmarks: {reason}"
        result.cases.append(verdict.unmeasured(case, None, stop))
    result.verdict = verdict.overall(result.cases)
