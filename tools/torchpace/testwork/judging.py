"""Counts the tests that a change reaches on both sides, and times the few that show most of it."""

import collections
import contextlib
import dataclasses
import itertools
import json
import re
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from torchpace import cases
from torchpace.basics import files, scratch, units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare import reach, suites, verdict, work
from torchpace.compare.effort import Effort
from torchpace.compare.kept import Entry
from torchpace.compare.matching import Matching
from torchpace.compare.options import Options
from torchpace.errors import BrokenError
from torchpace.measure import rounds
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, Need, Plan
from torchpace.reasons import why
from torchpace.records import Build, CaseVerdict, Comparison, Rule, TestsRun
from torchpace.testwork import coverage
from torchpace.testwork.by_function import Functions
from torchpace.testwork.coverage import IMPORTS, Coverage

# The seconds that go to counting tests, as guessed beforehand, and those that timing may take.
_COUNTING_SECONDS, _TIMING_SECONDS = 15.0, 30.0
# A test's count costs this much, and so many times its own seconds.
_SECONDS_A_PAIR, _SLOWING = 0.25, 2
_FEWEST_A_FUNCTION = 5
# The smallest change of time that fails, unless one is set. On a test's few numbers, a mere check
# of an argument costs some percent.
_FLOOR = 0.1
# Of the time before a deadline, so much may go to the base's record.
_SHARE_FOR_RECORD = 0.6
_TEST_MODULE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")


class TestsJudge:
    """If `run` is interrupted, `result` gives what is known."""

    def __init__(self, workspace: Workspace, sides: Sequence[Side], options: Options) -> None:
        self._workspace, self._options = workspace, options
        # Each commit's own tests. Both sides run the base's, so that an edited test is no change.
        own = [side.contents.checkout / workspace.suite_places[0] for side in sides]
        self._suites = [one if workspace.is_suite(one) else workspace.suite for one in own]
        self._sides = [dataclasses.replace(side, suite=self._suites[0]) for side in sides]
        base, head = self._sides
        # The tests' helpers are no part of the project.
        edits = [path for path in reach.edits(base, head) if not _helps(path)]
        self._change = reach.between(base, head, edits)
        self._edited = suites.edited_files(workspace, base.commit, head.commit)
        self._needless = self._change.empty and not options.measure_all
        self._coverage = Coverage(workspace, base, self._change)
        self._functions = Functions(sides, self._change)
        self._reached: dict[str, str] = {}
        self._counted: list[Measurement] = []
        self._left_out: dict[str, str] = {}
        self._timed: list[tuple[Effort, Measurement, Collection[str]]] = []
        self._builds = [
            Build(label=s.label, commit=s.commit, python="", packages=s.packages) for s in sides
        ]
        self._phases: dict[str, float] = collections.defaultdict(float)
        self._notes: list[str] = []

    def _wanted(self, key: str, entry: Entry) -> bool:
        patterns = self._options.selection.patterns
        chosen = not patterns or cases.finds(patterns, key, entry.label)
        return key != IMPORTS and chosen and coverage.in_shard(entry.module, self._options.shard)

    def run(self, seconds: float) -> Comparison:
        """`seconds` are those that are left before a deadline."""
        change, start = self._change, time.perf_counter()
        if self._needless:
            return self.result()
        try:
            self._coverage.complete(self._wanted, _SHARE_FOR_RECORD * seconds)
        finally:
            self._phases["recording the base's tests"] += time.perf_counter() - start
        entries = self._coverage.entries
        change.take_imports([entries[IMPORTS].footprint] * 2)
        known = {key: one for key, one in entries.items() if one.whole and self._wanted(key, one)}
        self._reached = {key: cause for key, one in known.items() if (cause := self._cause(one))}
        # The change's own tests may have failed before they came to it, which is no pass.
        self._reached = self._reached or {
            key: "names the change" for key, one in known.items() if self._coverage.fell_short(one)
        }
        if self._options.listing:
            return self.result()
        chosen = self._choose()
        self._pass(
            self._suites[0], {entries[key].module for key in chosen}, lambda c: c.key in chosen
        )
        self._by_the_heads()
        self._carry()
        return self.result()

    def _cause(self, entry: Entry) -> str | None:
        change, seen = self._change, entry.footprint
        if not seen.functions:
            return None
        if cause := change.cause([seen]):
            return cause
        doubt = change.may_add_to(seen) and "may come upon a new function"
        return doubt or (self._options.measure_all and "--measure-all") or None

    def _choose(self) -> set[str]:
        """As many as can be counted soon: for each function in turn, its next quickest test."""
        entries = self._coverage.entries
        usable = sorted(
            (k for k in self._reached if not entries[k].skipped), key=lambda k: entries[k].seconds
        )
        if self._options.measure_all:
            return set(usable)
        by_function = collections.defaultdict(list)
        for key in usable:
            for function in self._change.run_by([entries[key].footprint]) or [("", "")]:
                by_function[function].append(key)
        # Those that run no changed function come only after those that do.
        others = by_function.pop(("", ""), []) if len(by_function) > 1 else []
        turns = [*itertools.zip_longest(*map(_varied, by_function.values())), *zip(_varied(others))]
        chosen: set[str] = set()
        left = _COUNTING_SECONDS if self._options.budget is None else self._options.budget
        for number, turn in enumerate(turns):
            if left < 0 and number >= _FEWEST_A_FUNCTION:
                break
            new = {key for key in turn if key} - chosen
            left -= sum(_SECONDS_A_PAIR + _SLOWING * entries[key].seconds for key in new)
            chosen |= new
        return chosen

    def _by_the_heads(self) -> None:
        """An edited module's tests stand in where the base's stop, and a new test adds to them."""
        entries = self._coverage.entries
        modules = {
            name.removesuffix(".py").replace("/", ".")
            for name in self._edited
            if _TEST_MODULE.fullmatch(name) and (self._suites[1] / name).is_file()
        }
        if len(modules) < len(self._edited):
            modules |= {one.module for one in entries.values() if one.label in self._left_out}
        modules = {module for module in modules if coverage.in_shard(module, self._options.shard)}

        def wanted(case: Case) -> bool:
            old = entries.get(case.key)
            return (
                not old
                or case.label in self._left_out
                or bool(old.skipped and case.key in self._reached)
            )

        if self._change.in_code:
            with contextlib.suppress(BrokenError):
                self._pass(self._suites[1], modules, wanted)

    def _pass(self, suite: Path, modules: Collection[str], wanted: Callable[[Case], bool]) -> None:
        if not modules:
            return
        options = dataclasses.replace(
            self._options, bench=(), param=None, shard=None,
            only=lambda case: wanted(case) and self._options.selection.matches(case),
        )  # fmt: skip
        self._workspace.step("collecting the tests that reach the change", 0, 1, "")
        with contextlib.ExitStack() as stack:
            folder, sides = stack.enter_context(scratch.folder()), []
            for number, side in enumerate(self._sides):
                files.write(folder / str(number), json.dumps(self._change.spans(number)))
                only = {"TORCHPACE_ONLY": json.dumps(sorted(modules))}
                side = side.setting(**only, TORCHPACE_CHANGED=str(folder / str(number)))
                sides.append(dataclasses.replace(side, suite=suite))
            launcher = stack.enter_context(Launcher(sides, options.allocator == "steady"))
            stack.callback(self._account, launcher)
            matching = Matching(launcher, options)
            self._builds = [matching.base.build, matching.head.build]
            tests = [
                one
                for one in matching.measurements()
                if "module" in one.side_cases[1].case.benchmark
            ]
            for one in (one for test in tests for one in test.side_cases):
                one.case.benchmark["timeout"] = _SLOWING * coverage.timeout(sides[0], one.case)
            launcher.share_imports()
            self._time(launcher, self._count(launcher, tests))

    def _account(self, launcher: Launcher) -> None:
        self._notes += launcher.notes
        for activity, seconds in launcher.phases.items():
            self._phases[activity] += seconds

    def _round(
        self, launcher: Launcher, stage: str, waiting: dict[Measurement, Need], plan: Plan
    ) -> None:
        def watch(number: int, done: int, total: int, test: Measurement) -> None:
            self._workspace.step(stage.format(number), done, total, test.side_cases[1].case.label)

        rounds.measure(launcher, waiting, plan, watch)

    def _count(self, launcher: Launcher, tests: Sequence[Measurement]) -> list[Measurement]:
        """Each once, and those that a row rests on until their counts are shown not to vary."""
        need, counted = Need(reading=False, counting=True), []
        plan = Plan(lambda _: {}, recorder=self._functions)
        try:
            waiting = {test: need._replace(record=True) for test in tests if not test.stopped}
            self._round(launcher, "counting the tests' work", waiting, plan)
        finally:
            for test in tests:
                label = test.side_cases[1].case.label
                for one, stop in test.stopped.items():
                    self._left_out[label] = (
                        f"{stop.status} on the {('base', 'head')[one.side]}: {stop.reason}"
                    )
                if test.begun and not test.stopped:
                    self._left_out.pop(label, None)
                    counted.append(test)
            self._counted += counted
        while doubtful := self._functions.doubtful(counted):
            self._round(launcher, "counting again", dict.fromkeys(doubtful, need), plan)
            for test in {test for test in doubtful if test.stopped}:
                self._left_out[test.side_cases[1].case.label] = "failed: it fails now and then"
                counted.remove(test)
                self._counted.remove(test)
        return counted

    def _time(self, launcher: Launcher, counted: Sequence[Measurement]) -> None:
        options = self._options
        rule = options.rule()
        usual = options.least is None and rule.floor == Rule().floor
        thresholds = self._workspace.thresholds or ({"": _FLOOR} if usual else {})
        effort = Effort(rule, thresholds, lambda one: [one], {}, totals=False)
        # Apart from the counted ones, which stand even if a test cannot bear a second call.
        timed = []
        for test in self._functions.to_time(counted):
            counts = {
                one: own if work.has_moved(test) else own[:0] for one, own in test.counts.items()
            }
            timed.append(dataclasses.replace(test, rounds=[], stopped={}, counts=counts))
            self._timed.append((effort, timed[-1], self._functions.spent[test]))
        budget = _TIMING_SECONDS if options.budget is None else options.budget
        plan = Plan(effort.needs, budget, error=options.within / 4)
        self._round(launcher, "timing, round {}", dict.fromkeys(timed, Need()), plan)

    def _carry(self) -> None:
        """What the change leaves as it was is the head's record too, for when it is a base."""
        if self._change.everything or not all(map(_TEST_MODULE.fullmatch, self._edited)):
            return
        modules = {name.removesuffix(".py").replace("/", ".") for name in self._edited}
        plain = self._change.is_plain_for([])

        def stale(key: str, entry: Entry) -> bool:
            return key != IMPORTS and (entry.module in modules or bool(self._cause(entry)))

        head = dataclasses.replace(self._sides[1], suite=self._suites[1])
        self._coverage.carry(head, stale, plain and not modules)

    def result(self) -> Comparison:
        known = {} if self._needless else self._coverage.entries
        entries = {key: one for key, one in known.items() if self._wanted(key, one)}
        rows = self._listed() if self._options.listing else self._verdicts()
        result = self._options.result(
            self._builds[0], self._builds[1], self._workspace.settings.size, rows
        )
        result.rule = self._timed[0][0].rule if self._timed else result.rule
        result.work, result.phases = self._functions.rows(self._counted), dict(self._phases)
        result.notes = list(dict.fromkeys([*self._coverage.notes, *self._notes]))
        counted = {test.side_cases[1].case.label for test in self._counted}
        left_out = {
            one.label: one.skipped for one in entries.values() if one.skipped
        } | self._left_out
        reached = {entries[key].label for key in self._reached} | counted
        result.tests = TestsRun(
            total=len(entries),
            not_run=sum(not one.whole for one in entries.values()),
            reached=len(reached),
            counted=len(counted),
            left_out={label: why for label, why in left_out.items() if label not in counted},
            passed_over=len(reached - counted - left_out.keys()),
            usable=sum(one.whole and not one.skipped for one in entries.values()),
            varying=[t.side_cases[1].case.label for t in self._counted if work.varying(t)],
            lines_not_run=self._functions.lines_not_run(self._counted),
        )
        if entries and not result.tests.not_run and not self._options.selection.words:
            seen = self._change.run_by(one.footprint for one in self._coverage.entries.values())
            on_head = {
                p.function for t in self._counted for one in t.profiles.values() for p in one.places
            }
            names = self._change.on_head(self._change.functions - seen)
            result.not_benchmarked = [n for n in names if not {n, n.rpartition(".")[2]} & on_head]
        result.verdict = verdict.overall(rows, result.tests)
        return result

    def _listed(self) -> list[CaseVerdict]:
        entries = self._coverage.entries
        return [
            CaseVerdict(
                name=entries[key].label,
                params={},
                metric="time",
                verdict="inconclusive",
                reach=cause,
                of_test=True,
            )
            for key, cause in self._reached.items()
            if not entries[key].skipped
        ]

    def _verdicts(self) -> list[CaseVerdict]:
        found = []
        for effort, test, spent in self._timed:
            row = effort.verdict(test, test)
            row.of_test = True
            row.counts = {name: pair for name, pair in row.counts.items() if "@" not in name}
            if row.changed:
                base, head = (test.profiles[one] for one in test.side_cases)
                keys = sorted(key.rpartition(":")[2] for key in spent if key)
                ran = [f"changed functions that it ran: {units.some(keys, 5)}"] * bool(keys)
                row.why = [*why.lines(base, head, why.packages(*self._builds), "other")[:2], *ran]
            # A test that cannot be called twice has been counted all the same.
            if not test.stopped and row.base:
                found.append(row)
        return found


def _helps(path: str) -> bool:
    return path.partition("/")[0] in ("test", "tests", "testing") or path.endswith("conftest.py")


def _varied(keys: Sequence[str]) -> list[str]:
    """One case of each test function, before a second of any."""
    seen: collections.Counter[str] = collections.Counter()

    def turn(key: str) -> int:
        seen[key.partition("(")[0]] += 1
        return seen[key.partition("(")[0]]

    return sorted(keys, key=turn)
