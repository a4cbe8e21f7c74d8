"""`torchpace.Project`: the commands, from Python.

Nothing here prints, changes directory or exits. A command's work is imported when it is called.
"""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from typing_extensions import Unpack

from torchpace.asvlib import config
from torchpace.basics.progress import Progress
from torchpace.cases import Plain, Shard
from torchpace.checkout.workspace import Settings, Workspace
from torchpace.errors import BrokenError, UsageError
from torchpace.options import flags
from torchpace.options.flags import Allocator, Names, Param, Percent, Size, StrPath
from torchpace.project import outputs
from torchpace.records import (
    Bisection,
    Comparison,
    Publication,
    Ranking,
    Report,
    Result,
    RunSummary,
)
from torchpace.records.regressions import Regressions

_Result = TypeVar("_Result", bound=Result)


class Common(TypedDict, total=False):
    """The keywords that `Project` and each of its methods take. A method's own come first."""

    config: StrPath | None
    subject: str | None
    repo: StrPath | None
    python: StrPath | None
    size: Size
    pytest: StrPath | None
    pytest_args: Names
    progress: Callable[[Progress], None] | None
    # Told each note as it arises. Without it, the notes are in the result's `notes`.
    note: Callable[[str], None] | None


class Project:
    """The benchmark suite in or around the folder `path`.

    A regression or a broken case is a result, whose `exit_status` is not 0. Wrong usage raises
    `UsageError`; where nothing can be measured, that is a `BrokenError`.
    """

    def __init__(self, path: StrPath = ".", **common: Unpack[Common]) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_dir():
            raise UsageError(f"{self.path} is not a folder")
        self._common = _checked(common)

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def compare(
        self,
        base: str | None = None,
        head: str | None = None,
        *,
        bench: Names = (),
        param: Param | None = None,
        threshold: Percent = 0.05,
        floor: Percent | None = None,
        budget: float | None = None,
        fail_on: Names = (),
        accept: Names = (),
        measure_all: bool = False,
        base_suite: bool = False,
        allocator: Allocator = "steady",
        shard: str | None = None,
        json: StrPath | None = None,
        markdown: StrPath | None = None,
        html: StrPath | None = None,
        **common: Unpack[Common],
    ) -> Comparison:
        """Whether `head` is slower or bigger than `base`, and why.

        By default they are the working tree, and where it left the default branch.
        """
        from torchpace.compare import comparing

        files = outputs.ready(json=json, markdown=markdown, html=html)
        options = flags.paired(bench, param, threshold, floor, budget, allocator, measure_all)
        call = self._call(common)
        options.shard = Shard.parse(shard) if shard else None
        options.accept, options.fail_on = (
            flags.patterns("accept", accept),
            flags.verdicts(fail_on),
        )
        try:
            result = call.noted(
                comparing.compare(call.workspace(), base, head, options, base_suite)
            )
        except BrokenError as error:
            if error.comparison:
                outputs.write(error.comparison, files)
            raise
        return outputs.write(result, files)

    def run(
        self,
        commits: str | None = None,
        *,
        bench: Names = (),
        param: Param | None = None,
        steps: int | None = None,
        last: int | None = None,
        releases: str | None = None,
        anchor: str | None = None,
        budget: float | None = None,
        force: bool = False,
        quick: bool = False,
        dry_run: bool = False,
        shard: str | None = None,
        machine: str | None = None,
        **common: Unpack[Common],
    ) -> RunSummary:
        """Benchmark a ref or a range, HEAD by default, and store the results."""
        from torchpace.history import run

        request = run.Request(
            spec=commits,
            releases=releases,
            selection=flags.selection(bench, param),
            steps=flags.at_least("steps", steps, 1),
            last=flags.at_least("last", last, 1),
            shard=Shard.parse(shard) if shard else None,
            machine=machine,
            anchor=anchor,
            budget=flags.at_least("budget", budget, 0),
            force=force,
            quick=quick,
            dry_run=dry_run,
        )
        call = self._call(common)
        return call.noted(run.run(call.workspace(), request))

    def rank(
        self,
        workload: str | None = None,
        *,
        bench: Names = (),
        param: Param | None = None,
        set: Mapping[str, Plain] | None = None,
        repeats: int | None = None,
        budget: float | None = None,
        name: str | None = None,
        allocator: Allocator = "stock",
        store: bool = False,
        machine: str | None = None,
        json: StrPath | None = None,
        markdown: StrPath | None = None,
        csv: StrPath | None = None,
        html: StrPath | None = None,
        **more: Any,
    ) -> Ranking:
        """Which variant of a workload is fastest, in the working tree.

        `more` takes the common keywords, and those that spell one `param` or `set`, like `threads`.
        """
        from torchpace.ranking import of_benchmarks

        files = outputs.ready(json=json, markdown=markdown, csv=csv, html=html)
        common: Any = {key: more.pop(key) for key in Common.__optional_keys__ & more.keys()}
        request = of_benchmarks.Request(
            workload=workload,
            selection=flags.selection(bench, param),
            settings=dict(set or {}),
            spelled=more,
            repeats=flags.at_least("repeats", repeats, 2),
            budget=flags.at_least("budget", budget, 0),
            name=name,
            steady=flags.is_steady(allocator),
            store=store,
            machine=machine,
        )
        call = self._call(common)
        return outputs.write(call.noted(of_benchmarks.rank(call.workspace(), request)), files)

    def bisect(
        self,
        good: str,
        bad: str,
        *,
        bench: Names = (),
        param: Param | None = None,
        threshold: Percent = 0.05,
        floor: Percent | None = None,
        budget: float | None = None,
        measure_all: bool = False,
        allocator: Allocator = "steady",
        json: StrPath | None = None,
        **common: Unpack[Common],
    ) -> Bisection:
        """The commit between `good` and `bad` that made a case slower or bigger."""
        from torchpace.bisection import bisect

        if "==" in good + bad:
            raise UsageError("bisect takes commits. For releases, see: torchpace run --releases")
        files = outputs.ready(json=json)
        options = flags.paired(bench, param, threshold, floor, budget, allocator, measure_all)
        call = self._call(common)
        return outputs.write(call.noted(bisect.bisect(call.workspace(), good, bad, options)), files)

    def report(
        self,
        commit: str | None = None,
        *,
        bench: Names = (),
        param: Param | None = None,
        machine: str | None = None,
        **common: Unpack[Common],
    ) -> Report:
        """The stored results of a ref or a pin, HEAD by default."""
        from torchpace.store import lookup

        call, selection = self._call(common), flags.selection(bench, param)
        return call.noted(lookup.report(call.workspace(), commit, selection, machine))

    def regressions(
        self,
        *,
        bench: Names = (),
        param: Param | None = None,
        machine: str | None = None,
        since: str | None = None,
        threshold: Percent = 0.05,
        fail_on: Names = (),
        confirm: bool = False,
        budget: float | None = None,
        force: bool = False,
        json: StrPath | None = None,
        markdown: StrPath | None = None,
        **common: Unpack[Common],
    ) -> Regressions:
        """What got worse in the stored history, one for each commit, and how each stands now."""
        from torchpace.regressions import finding

        files = outputs.ready(json=json, markdown=markdown)
        request = finding.Request(
            selection=flags.selection(bench, param),
            machine=machine,
            since=since,
            threshold=flags.fraction("threshold", threshold),
            fail_on=" ".join(flags.names(fail_on)).replace(",", " ").split(),
            confirm=confirm,
            budget=flags.at_least("budget", budget, 0),
            force=force,
        )
        call = self._call(common)
        return outputs.write(call.noted(finding.regressions(call.workspace(), request)), files)

    def publish(
        self,
        *,
        html_dir: StrPath | None = None,
        results: StrPath | None = None,
        asv_pages: str = "always",
        **common: Unpack[Common],
    ) -> Publication:
        """Build the static site. `results` may be any asv results folder, with no config."""
        from torchpace.site import publish

        call = self._call(common)
        folder = Path(results).resolve() if results else None
        if folder and not folder.is_dir():
            raise UsageError(f"the results folder {folder} does not exist")
        configless = folder and not (call.settings.config or call.settings.subject)
        workspace = call.workspace(
            config.bare(folder, self.path) if folder and configless else None
        )
        workspace.results = folder or workspace.results
        workspace.html = Path(html_dir).resolve() if html_dir else workspace.html
        return call.noted(publish.publish(workspace, asv_pages))

    def _call(self, common: Common) -> "Call":
        return Call(self.path, {**self._common, **_checked(common)})


def _checked(common: Common) -> Common:
    if unknown := common.keys() - Common.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return common


class Call:
    """One command's workspace, and the notes that it gives."""

    def __init__(self, folder: Path, common: Common) -> None:
        self._notes: list[str] = []
        self._note = common.get("note") or self._notes.append
        self._progress = common.get("progress") or (lambda _: None)
        config, repo, tests = (common.get(key) for key in ("config", "repo", "pytest"))
        python = os.fspath(common.get("python") or "")
        arguments = common.get("pytest_args") or ()
        self.settings = Settings(
            folder=folder,
            config=folder / str(config) if config else None,
            subject=common.get("subject"),
            repo=str(repo) if repo else None,
            python=str(folder / python) if "/" in python else python or None,
            size=flags.one_of("size", common.get("size", "quick"), Size),
            pytest=folder / str(tests) if tests else None,
            pytest_args=shlex.split(arguments) if isinstance(arguments, str) else list(arguments),
        )

    def workspace(self, conf: Any = None) -> Workspace:
        return Workspace(
            self.settings, self._note, lambda *now: self._progress(Progress(*now)), conf
        )

    def noted(self, result: _Result) -> _Result:
        result.notes = list(dict.fromkeys([*self._notes, *result.notes]))
        return result
