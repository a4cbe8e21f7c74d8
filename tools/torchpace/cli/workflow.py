"""`ci`: the steps of the Action and of the reusable workflows.

Each runs ordinary commands. The user gives the options of `compare`, or of `run`, once, as the
input `args`. The other commands get those among them that say which project and cases are meant.
"""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchpace.cli import app as shared
from torchpace.cli.ci import ci
from torchpace.errors import BrokenError, Exit, UsageError

if TYPE_CHECKING:
    from torchpace.checkout.workspace import Workspace

ArgsOption = Annotated[str, typer.Option(metavar="TEXT", help="The workflow's input `args`.")]
ShardOption = Annotated[str, typer.Option(metavar="I/N", help="Only this shard.")]

_PROJECT = ("config", "subject", "repo", "python", "size", "pytest", "pytest_args")
_SHARED = (*_PROJECT, "machine", "bench", "param")
_CONFIRM_SECONDS = 900


class _Commands:
    """Runs commands on the project that `args`, the options of the command `of`, name."""

    def __init__(self, context: typer.Context, of: str, args: str) -> None:
        self._root: Any = context.find_root()
        try:
            self.words = shlex.split(args)
        except ValueError as error:
            raise UsageError(f"cannot read the input `args`: {str(error).lower()}") from None
        self.options = self._context([of], self.words, {}).params
        self._shared = {name: self.options[name] for name in _SHARED if self.options.get(name)}

    def _context(self, names: list[str], words: list[str], defaults: dict[str, Any]) -> Any:
        command = self._root.command
        for name in names:
            command = command.get_command(self._root, name)
        return command.make_context(" ".join(names), list(words), self._root, default_map=defaults)

    def run(self, name: str, *words: object) -> int:
        """Gives the exit status. An error is raised."""
        with self._context(name.split(), list(map(str, words)), self._shared) as context:
            try:
                context.command.invoke(context)
            except typer.Exit as ended:
                return int(ended.exit_code)
        return Exit.FINE

    def attempt(self, name: str, *words: object) -> int:
        """The same, but it shows an error and gives its status, so that the step can go on."""
        from torchpace.render import terminal

        try:
            return self.run(name, *words)
        except UsageError as error:
            terminal.error(str(error))
            return error.status

    def about(self, subject: str | None) -> None:
        self._shared["subject"] = subject

    def workspace(self) -> "Workspace":
        with shared.workspace(self._context(["run"], [], self._shared)) as workspace:
            return workspace

    @property
    def branch(self) -> str:
        """The one that holds the results. Each subject has its own."""
        name, subject = os.environ.get("TORCHPACE_RESULTS_BRANCH"), self._shared.get("subject")
        return "-".join(filter(None, [name or "results", subject]))

    def on_branch(self, name: str) -> None:
        """`ci pull` or `ci push`."""
        self.run(name, f"--branch={self.branch}")


def _sharded(shard: str) -> list[str]:
    return [] if shard in ("", "1/1") else [f"--shard={shard}"]


@ci.command(hidden=True)
def prepare(
    context: typer.Context, step: str, args: ArgsOption = "", shard: ShardOption = ""
) -> None:
    """Tell the Action what to cache, and what to upload after this step."""
    from torchpace.github import cache_keys, runner

    if step not in ("check", "measure", "confirm"):
        raise UsageError(f"the input `command` is check, install, measure or confirm; not {step}")
    runner.checkout()
    workspace = _Commands(context, "compare" if step == "check" else "run", args).workspace()
    runner.output("artifact", runner.folder("report") if step == "check" else workspace.results)
    runner.output("environments", workspace.environments)
    runner.output("shared-key", cache_keys.shared_key(workspace.environments))
    runner.output("key", cache_keys.key(workspace.environments, (workspace.settings.size, shard)))


@ci.command(hidden=True)
def cache_key(environments: Path, key: str, restored: str = "") -> None:
    """Give the key to save the environments under, if they have gained anything."""
    from torchpace.github import cache_keys, runner

    runner.output("key", cache_keys.key_to_save(environments, key, restored) or "")


@ci.command(hidden=True)
def check(context: typer.Context, args: ArgsOption = "", shard: ShardOption = "") -> None:
    """Judge the pull request, with the base's benchmarks and, if it will do, the base's config."""
    from torchpace.basics import files
    from torchpace.github import runner
    from torchpace.project import outputs
    from torchpace.records import Comparison
    from torchpace.render import terminal

    repository, (base, head) = runner.checkout(), runner.compared()
    if repository.git("rev-parse", "--is-shallow-repository") == "true":
        raise UsageError("this clone is shallow. Give actions/checkout `fetch-depth: 0`")
    commands, report = _Commands(context, "compare", args), runner.folder("report")
    written, workspace = report / "comparison.json", commands.workspace()
    # A branch from before the suite was added has only the checkout's to be judged by.
    sides = repository.merge_base(base, head), head
    has_suite = any(repository.ask("ls-tree", one, "--", str(workspace.suite)) for one in sides)
    words = *["--base-suite"] * has_suite, *commands.words, *_sharded(shard), f"--json={written}"

    def compare() -> int:
        written.unlink(missing_ok=True)
        return commands.attempt("compare", f"{base}...{head}", *words)

    config, notes = workspace.config, []
    if config and repository.edited(base, "HEAD", config):
        # A change must not pass by loosening the thresholds that judge it.
        start = repository.ask("symbolic-ref", "--short", "HEAD") or repository.resolve("HEAD")
        repository.git("checkout", "--detach", base)
        try:
            status = compare()
        finally:
            repository.git("checkout", start, "--")
        if status in (Exit.USAGE, Exit.BROKEN):
            notes.append(
                f"The base's {config.name} is missing or does not work for this change, so the"
                " change's own was used. Review it."
            )
            terminal.note(notes[0])
            status = compare()
    else:
        status = compare()

    if written.exists():
        result = files.load(written, Comparison)
        result.notes += notes
        summary = None if shard else runner.variable("GITHUB_STEP_SUMMARY")
        forms = outputs.ready(json=written, html=report / "comparison.html", markdown=summary)
        outputs.write(result, forms)
    raise typer.Exit(status)


@ci.command(hidden=True)
def measure(
    context: typer.Context,
    args: ArgsOption = "",
    shard: ShardOption = "",
    rank: Annotated[bool, typer.Option(envvar="TORCHPACE_RANK")] = False,
) -> None:
    """Measure the commits that the results branch lacks, each in pairs against the anchor."""
    commands = _Commands(context, "run", args)
    commands.on_branch("ci pull")
    spec = [] if commands.options["spec"] else ["NEW"]
    words = *spec, "--last=30", "--anchor=auto", *commands.words, *_sharded(shard)
    status = commands.attempt("run", *words)
    if rank:
        status = max(status, commands.attempt("rank", "--store"))
    raise typer.Exit(status)


@ci.command(hidden=True)
def confirm(context: typer.Context, args: ArgsOption = "", shard: ShardOption = "") -> None:
    """Confirm and explain the new regressions. One that is open does not fail the job."""
    from torchpace.github import runner

    commands = _Commands(context, "run", args)
    commands.on_branch("ci pull")
    # A missing shard is for `store` to fail on.
    commands.attempt("merge", runner.folder("shards"))
    summary = f"--markdown={runner.variable('GITHUB_STEP_SUMMARY')}"
    status = commands.run("regressions", "--confirm", f"--budget={_CONFIRM_SECONDS}", summary)
    raise typer.Exit(Exit.FINE if status == Exit.REGRESSION else status)


@ci.command(hidden=True)
def store(context: typer.Context, args: ArgsOption = "") -> None:
    """Join the shards and push them, even if one is missing."""
    from torchpace.github import runner

    commands = _Commands(context, "run", args)
    commands.on_branch("ci pull")
    status = commands.attempt("merge", runner.folder("shards"))
    commands.on_branch("ci push")
    raise typer.Exit(status)


@ci.command(hidden=True)
def site(
    context: typer.Context, folder: Path, args: ArgsOption = "", asv_pages: str = "always"
) -> None:
    """Build the whole site, with each subject's in a folder of its name."""
    from torchpace.github import runner

    runner.checkout()
    commands = _Commands(context, "run", args)
    commands.about(None)
    configs = sorted(commands.workspace().folder.glob("subjects/*/asv.conf.json"))
    for subject in (None, *(path.parent.name for path in configs)):
        commands.about(subject)
        commands.on_branch("ci pull")
        if (commands.workspace().results / "benchmarks.json").exists():
            place = folder / (subject or "")
            commands.run("publish", f"--html-dir={place}", f"--asv-pages={asv_pages}")
    if not folder.exists():
        raise BrokenError("no results have been stored. See the jobs `measure` and `store`")


@ci.command(hidden=True)
def deploy(context: typer.Context, artifact: int, args: ArgsOption = "") -> None:
    """Deploy the site that actions/upload-pages-artifact has uploaded."""
    from torchpace.github import deployment, runner
    from torchpace.render import terminal

    url = deployment.deploy(runner.checkout(), _Commands(context, "run", args).branch, artifact)
    runner.output("url", url)
    terminal.say(f"Deployed {url}")


@ci.command(hidden=True)
def track(context: typer.Context, args: ArgsOption = "", site: str = "") -> None:
    """Open, update and close the regressions' issues."""
    commands = _Commands(context, "run", args)
    commands.on_branch("ci pull")
    raise typer.Exit(commands.run("ci issues", *([f"--site={site}"] if site else [])))
