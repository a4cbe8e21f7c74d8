"""`torchpace explain`: what one case does, or how that differs between two sides."""

import re
from pathlib import Path
from typing import NamedTuple

from torchpace import cases, files
from torchpace.cases import Case
from torchpace.checkout import sides
from torchpace.checkout.project import Project
from torchpace.decide import why
from torchpace.errors import BrokenError, Exit, UsageError
from torchpace.measure import profiles
from torchpace.measure.bench import Bench
from torchpace.measure.process import Stopped
from torchpace.measure.trials import Entry
from torchpace.render import profile as profile_tables
from torchpace.render import tables, terminal

_LISTED = 12


class Output(NamedTuple):
    given: Path | None
    default: Path

    def folder(self, case: Case) -> Path:
        if self.given:
            return self.given
        # Ignored by git, or the traces would become part of the working tree that is measured.
        files.write(self.default / ".gitignore", "*\n")
        return self.default / re.sub(r"[^\w.@-]+", "_", case.label).strip("_")[:120]


def explain(
    project: Project, pattern: str, base: str | None, head: str | None, output: Output
) -> Exit:
    targets = sides.targets(project, base, head) if base else (sides.target(project, None),)
    with terminal.progress() as step:
        step("building", 0, 1, "")
        with (
            sides.built(project, *targets) as built,
            Bench([side.setting(TORCHPACE_ONE_OFF="{}") for side in built]) as bench,
            Bench(built) as suite_bench,
        ):
            # The suite's own cases come first; the one-off axes add those that it leaves out.
            try:
                case, bench = _one_case(suite_bench, pattern), suite_bench
            except _NoMatch:
                case = _one_case(bench, pattern)
            if profiles.runs_elsewhere(case):
                raise UsageError(f"{case.label} cannot be profiled: {profiles.ELSEWHERE}")
            step("profiling", 0, 1, case.label)
            folder = output.folder(case)
            folders = [folder / "base", folder / "head"] if base else [folder]
            for one in folders:
                one.mkdir(parents=True, exist_ok=True)
            try:
                found = profiles.profile(
                    bench, [Entry(n, case) for n in range(len(built))], folders
                )
            except Stopped as stop:
                raise BrokenError(f"{case.label} {stop.status}: {stop.reason}") from None
            builds = [bench.inventory(number).build for number in range(len(built))]
    terminal.say(f"{case.label}    {' → '.join(target.label for target in targets)}\n", "bold")
    if base:
        lines = why.lines(found[0], found[1], why.packages(*builds), why.quantity(case))
        for line in lines[:8]:
            terminal.say(
                f"why: {line}" if line != why.NOTHING else "No difference that a profile shows."
            )
        terminal.say("")
        tables.show(profile_tables.difference(*found))
    else:
        tables.show(profile_tables.single(found[0]))
    for file in (file for one in found for file in one.files):
        terminal.say(
            f"Wrote {file}" + " (open it at https://ui.perfetto.dev)" * file.endswith("trace.json")
        )
    return Exit.FINE


class _NoMatch(UsageError):
    pass


def _one_case(bench: Bench, pattern: str) -> Case:
    inventory = bench.inventory(len(bench.sides) - 1)
    if not inventory.benchmarks:
        raise BrokenError(f"the suite does not import: {'; '.join(inventory.errors.values())}")
    try:
        found = cases.select(inventory.cases, [pattern])
    except UsageError as error:
        raise _NoMatch(str(error)) from None
    found = [case for case in found if case.metric == "time"] or found
    found = [case for case in found if "cuda" not in case.params.values()] or found
    if len(found) > 1:
        listed = "".join(f"\n  {case.label}" for case in found[:_LISTED])
        raise UsageError(
            f"{len(found)} cases match {pattern}. Name one:{listed}"
            + "\n  …" * (len(found) > _LISTED)
        )
    return found[0]
