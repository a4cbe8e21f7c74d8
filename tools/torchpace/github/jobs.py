"""What the jobs of the Action and of the reusable workflows do.

The user gives the options of `compare`, or of `run`, once, as the input `args`. Every call of the
API gets those among them that say which project and cases are meant.
"""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torchpace.basics import files
from torchpace.checkout import locating
from torchpace.checkout.git import Repository
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, Interrupted, UsageError
from torchpace.github import cache_keys, comment, deployment, issues, runner
from torchpace.github.branch import ResultsBranch
from torchpace.history import summary
from torchpace.options import requests
from torchpace.options.shared import Common
from torchpace.project import merge, outputs
from torchpace.project.api import Project
from torchpace.ranking import ranking_tables
from torchpace.records.comparison import REVIEW
from torchpace.regressions import regression_report
from torchpace.render import tables, terminal
from torchpace.report import formats
from torchpace.site import viewing

_CONFIRM_SECONDS = 900
# Of the job's time limit. The steps before and after the comparison need the rest.
_SHARE_OF_JOB = 0.8


class Job:
    """`keywords` are the API's form of `args`, together with `progress` and `note`."""

    def __init__(self, keywords: Mapping[str, Any], shard: str = "") -> None:
        self._keywords, self._shard = dict(keywords), shard
        if shard not in ("", "1/1"):
            self._keywords["shard"] = shard
        self._common = self._only(*Common().keywords(Common))
        self._selection = self._only("machine", "bench", "param")
        self._project = Project(**self._common)

    def _only(self, *names: str) -> dict[str, Any]:
        return {name: self._keywords[name] for name in names if name in self._keywords}

    @functools.cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._project.path, Common(**self._common))

    @property
    def _branch(self) -> str:
        """The name of the branch that holds the results. Each subject has its own."""
        name, subject = os.environ.get("TORCHPACE_RESULTS_BRANCH"), self._keywords.get("subject")
        return "-".join(filter(None, [name or "results", subject]))

    def _pull(self) -> ResultsBranch:
        branch = ResultsBranch(self._workspace, "origin", self._branch)
        terminal.say(branch.pull())
        return branch

    def _merge(self) -> int:
        folders, _ = merge.find([runner.folder("shards")], terminal.note)
        return merge.results(folders, self._workspace.results, terminal.note).show()

    def prepare(self, step: str) -> None:
        """Tell the Action what to cache, and what to upload after this step."""
        runner.checkout()
        results, folder = self._workspace.results, self._workspace.environments
        runner.output("artifact", runner.folder("report") if step == "check" else results)
        runner.output("environments", folder)
        runner.output("shared-key", cache_keys.shared_key(folder))
        runner.output("key", cache_keys.key(folder, (self._workspace.settings.size, self._shard)))

    def check(self, minutes: float | None, quiet: bool, **showing: bool) -> int:
        """Judge the pull request, with the base's benchmarks and, if it is usable, its config.

        `minutes` is the job's time limit.
        """
        if minutes:
            self._keywords.setdefault("deadline", 60 * minutes * _SHARE_OF_JOB)
        repository, (base, head) = runner.checkout(), runner.compared()
        if repository.git("rev-parse", "--is-shallow-repository") == "true":
            raise UsageError("this clone is shallow. Give actions/checkout `fetch-depth: 0`")
        if "base" in self._keywords:
            raise UsageError("the pull request names the sides, so `args` takes only options")
        # A branch from before the suite was added has none, and is judged by the checkout's.
        sides = repository.merge_base(base, head), head
        folders = [str(suite.folder) for suite in self._workspace.named_suites if suite.folder]
        if folders and any(repository.ask("ls-tree", commit, "--", *folders) for commit in sides):
            self._keywords["base_suite"] = True
        folder = runner.folder("report")
        if quiet:
            files.write(folder / comment.QUIET, "")
        paths = {"json": folder / "comparison.json", "html": folder / "comparison.html"}
        paths["sarif"] = folder / "comparison.sarif"
        if not self._shard:
            paths["markdown"] = Path(runner.variable("GITHUB_STEP_SUMMARY"))
        try:
            result = self._project.compare(f"{base}...{head}", config_of=base, **self._keywords)
        except (BrokenError, Interrupted) as error:
            if error.comparison:
                outputs.write(error.comparison, paths)
            raise
        for name in self._removed_configs(repository, base):
            result.notes.append(f"This change removes {name}, so no benchmark of it ran. {REVIEW}")
        formats.show(outputs.write(result, paths), **showing)
        runner.annotate(result.findings)
        return result.exit_status

    def _removed_configs(self, repository: Repository, base: str) -> list[str]:
        """With `tests`, a change that deletes the config still gets a verdict, with a note."""
        if self._workspace.config:
            return []
        folder = self._workspace.folder
        return [name for name in locating.NAMES if repository.text(base, folder / name)]

    def measure(self, rank: bool, **showing: bool) -> int:
        """Measure the commits that the results branch lacks, each in pairs against the anchor."""

        def run() -> int:
            defaults: dict[str, Any] = {"commits": "NEW", "last": 30, "anchor": "auto"}
            result = self._project.run(**defaults | self._keywords)
            summary.show(result, **showing)
            return result.exit_status

        def store_ranking() -> int:
            result = self._project.rank(store=True, **self._selection)
            tables.show(ranking_tables.report(result))
            return result.exit_status

        self._pull()
        return max(map(_attempt, [run, store_ranking] if rank else [run]))

    def confirm(self) -> None:
        """Confirm and explain the new regressions. One that is open does not fail the job."""
        self._pull()
        # A missing shard is for `store` to fail on.
        _attempt(self._merge)
        page = runner.variable("GITHUB_STEP_SUMMARY")
        result = self._project.regressions(
            confirm=True, budget=_CONFIRM_SECONDS, markdown=page, **self._selection
        )
        regression_report.show(result, False)

    def news(self) -> None:
        """Tell the Action to upload only the results that the branch lacks."""
        folder = runner.folder("news")
        ResultsBranch(self._workspace, "origin", self._branch).copy_unpushed(folder)
        runner.output("artifact", folder)

    def store(self) -> int:
        """Join the shards and push them, even if one is missing."""
        branch = self._pull()
        status = _attempt(self._merge)
        terminal.say(branch.push())
        return status

    def site(self, folder: Path, asv_pages: str) -> None:
        """Build the whole site, with each subject's in a folder of its name."""
        runner.checkout()
        main = Job(self._keywords | {"subject": None})
        configs = sorted(main._workspace.folder.glob("subjects/*/asv.conf.json"))
        for subject in (None, *(path.parent.name for path in configs)):
            job, html_dir = Job(self._keywords | {"subject": subject}), folder / (subject or "")
            job._pull()
            if (job._workspace.results / "benchmarks.json").exists():
                job._project.publish(html_dir=html_dir, asv_pages=asv_pages)
                viewing.show(html_dir.resolve(), None)
        if not folder.exists():
            raise BrokenError("no results have been stored. See the jobs `measure` and `store`")

    def deploy(self, artifact: int) -> None:
        """Deploy the site that actions/upload-pages-artifact has uploaded."""
        url = deployment.deploy(runner.checkout(), self._branch, artifact)
        runner.output("url", url)
        terminal.say(f"Deployed {url}")

    def track(self, site: str) -> None:
        """Open, update and close the regressions' issues."""
        self._pull()
        for line in issues.keep(self._workspace, requests.Issues(site=site or None)):
            terminal.say(line)


def _attempt(work: Callable[[], int]) -> int:
    """Shows an error and gives its status, so that the job can go on."""
    try:
        return work()
    except UsageError as error:
        terminal.error(str(error))
        return error.status
