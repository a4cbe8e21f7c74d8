"""`torchpace.Project`: the commands, from Python.

Nothing here prints, changes directory or exits. A command's work is imported when it is called.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from torchpace import records
from torchpace.asvlib import config
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BrokenError, Interrupted, UsageError
from torchpace.options import requests
from torchpace.options.flags import StrPath
from torchpace.options.shared import Common
from torchpace.project import outputs
from torchpace.records.findings import Audit
from torchpace.records.regressions import Regressions

_Keywords = ParamSpec("_Keywords")
_Request = TypeVar("_Request", bound=Common)
_Result = TypeVar("_Result", bound=records.Result)


def _command(
    make_request: Callable[_Keywords, _Request],
) -> Callable[
    [Callable[["Project", _Request], _Result]],
    Callable[Concatenate["Project", _Keywords], _Result],
]:
    """Turns a method that takes a request into one that takes the request's fields as arguments.

    It also collects the notes, and writes the files that keywords such as `json` ask for.
    """

    def decorate(work: Callable[["Project", _Request], _Result]) -> Any:
        @functools.wraps(work)
        def method(self: "Project", *arguments: Any, **keywords: Any) -> _Result:
            notes: list[str] = []
            options = {**self._common, **keywords}
            options["note"] = options["note"] or notes.append
            request = make_request(*arguments, **options)
            files = outputs.ready(request)
            try:
                result = work(self, request)
            except (BrokenError, Interrupted) as error:
                if error.comparison:
                    outputs.write(error.comparison, files)
                raise
            result.notes = list(dict.fromkeys([*notes, *result.notes]))
            return outputs.write(result, files)

        # So that `help` and a notebook's completion list the keywords.
        signature = inspect.signature(work)
        fields = inspect.signature(make_request).parameters.values()
        parameters = [signature.parameters["self"], *fields]
        vars(method)["__signature__"] = signature.replace(parameters=parameters)
        return method

    return decorate


class Project:
    """The benchmark suite in or around the folder `path`.

    `common` are the keywords that every method takes too, such as `config` and `python`.

    A regression or a broken case is a result, whose `exit_status` is not 0. Wrong usage raises
    `UsageError`; where nothing can be measured, that is a `BrokenError`.
    """

    def __init__(self, path: StrPath = ".", **common: Any) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_dir():
            raise UsageError(f"{self.path} is not a folder")
        self._common = Common(**common).keywords(Common)

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    @_command(requests.Compare)
    def compare(self, request: requests.Compare) -> records.Comparison:
        """Whether `head` is slower or bigger than `base`, and why.

        By default they are the working tree, and where it left the default branch.
        """
        from torchpace.project.comparing import compare

        return compare(Workspace(self.path, request), request)

    @_command(requests.Audit)
    def audit(self, request: requests.Audit) -> Audit:
        """What costs most in the working tree and could be avoided, each at its line."""
        from torchpace.audit.audit import audit

        return audit(Workspace(self.path, request), request)

    @_command(requests.Run)
    def run(self, request: requests.Run) -> records.RunSummary:
        """Benchmark a ref or a range, HEAD by default, and store the results."""
        from torchpace.history.run import run

        return run(Workspace(self.path, request), request)

    @_command(requests.Rank.with_suite_flags)
    def rank(self, request: requests.Rank) -> records.Ranking:
        """Which variant of a workload is fastest, in the working tree.

        The keywords are the flags of `torchpace rank`, such as `repeats=10`. Any parameter or
        setting of the suite is a keyword too, such as `threads=[1, 2]` or `seed=3`.
        """
        from torchpace.ranking.of_benchmarks import rank

        return rank(Workspace(self.path, request), request)

    @_command(requests.Bisect)
    def bisect(self, request: requests.Bisect) -> records.Bisection:
        """The commit between `good` and `bad` that made a case slower or bigger."""
        from torchpace.bisection.bisect import bisect

        return bisect(Workspace(self.path, request), request)

    @_command(requests.Report)
    def report(self, request: requests.Report) -> records.Report:
        """The stored results of a ref or a pin, HEAD by default."""
        from torchpace.store.lookup import report

        return report(Workspace(self.path, request), request)

    @_command(requests.Regressions)
    def regressions(self, request: requests.Regressions) -> Regressions:
        """What got worse in the stored history, one for each commit, and how each stands now."""
        from torchpace.regressions.finding import regressions

        return regressions(Workspace(self.path, request), request)

    @_command(requests.Publish)
    def publish(self, request: requests.Publish) -> records.Publication:
        """Build the static site. `results` may be any asv results folder, with no config."""
        from torchpace.site.publish import publish

        folder = Path(request.results).resolve() if request.results else None
        if folder and not folder.is_dir():
            raise UsageError(f"the results folder {folder} does not exist")
        configless = folder and not (request.config or request.subject)
        conf = config.bare(folder, self.path) if folder and configless else None
        workspace = Workspace(self.path, request, conf)
        workspace.results = folder or workspace.results
        workspace.html = Path(request.html_dir).resolve() if request.html_dir else workspace.html
        return publish(workspace, request.asv_pages)
