"""`torchpace compare`: a paired verdict for two refs or two pins."""

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchpace import cases, files
from torchpace.checkout import sides
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Side, Target
from torchpace.commands import base_suite
from torchpace.commands.pairing import Options, Pairing
from torchpace.decide import verdict, why
from torchpace.errors import BuildError, Exit
from torchpace.records import WORKING_TREE, Build, Comparison, Verdict
from torchpace.render import comparison as report
from torchpace.render import tables, terminal, timings


@dataclasses.dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    everything: bool = False
    timings: bool = False
    fail_on: Sequence[Verdict] = ()


def compare(
    project: Project,
    base: str | None,
    head: str | None,
    options: Options,
    with_base_suite: bool,
    outputs: Outputs,
) -> Exit:
    start = time.perf_counter()
    targets = sides.targets(project, base, head)
    with terminal.progress() as step, contextlib.ExitStack() as stack:
        step("building " + " and ".join(target.label for target in targets), 0, 1, "")
        try:
            built = stack.enter_context(sides.built(project, *targets))
        except BuildError as error:
            _write(_unbuilt(project, targets, options, error), outputs)
            raise
        building = time.perf_counter() - start
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torchpace-")))
        result = _judge(project, built, options, with_base_suite, folder, step)
    result.notes += _notes(project, targets, result)
    result.command = _arguments(project, targets, options, with_base_suite)
    result.phases["building"] = building
    result.seconds = time.perf_counter() - start
    return deliver(result, outputs)


def _judge(
    project: Project,
    built: Sequence[Side],
    options: Options,
    with_base_suite: bool,
    folder: Path,
    step: terminal.Step,
) -> Comparison:
    base, head = built
    edited = base_suite.edited(project, base.commit, head.commit)
    on_edits = dataclasses.replace(options, edited=edited, parts=2 if edited else 1)
    if with_base_suite:
        suite = base_suite.export(project, base.commit, folder / "base")
        base, head = (dataclasses.replace(side, suite=suite) for side in built)
    pairing = Pairing(base, head, options if with_base_suite else on_edits, step)
    result = pairing.run()
    if edited and with_base_suite:
        base_suite.try_edited(project, head, folder / "head", on_edits, result, step)
    elif edited:
        base_suite.judge_too(project, built, folder / "base", on_edits, result, pairing.known, step)
    return result


def _notes(project: Project, targets: Sequence[Target], result: Comparison) -> list[str]:
    base, head = targets
    notes = []
    if (base.commit, base.pin) == (head.commit, head.pin):
        notes.append(
            f"Both sides are the same commit, {base.commit[:8]}. To judge the last commit instead:"
            " torchpace compare HEAD^ HEAD"
        )
    if project.config and project.source.edited(base.commit, head.commit, project.config):
        notes.append(
            f"This change edits {project.config.name}. Both sides were built with the checkout's"
            " copy, so that edit was not judged."
        )
    if packages := why.packages(result.base, result.head):
        notes.append(f"Packages differ: {', '.join(packages[:8])}.")
    return notes


def _arguments(
    project: Project, targets: Sequence[Target], options: Options, with_base_suite: bool
) -> list[str]:
    """By commit, since a branch's name may have stood for its merge base."""
    where, usual = project.where, Options()
    named = [t.pin or t.commit[:12] for t in targets if t.label != WORKING_TREE]
    flags = {
        "--config": where.config,
        "--subject": where.subject,
        "--repo": where.repo,
        "--python": where.python,
        "--size": where.size != "quick" and where.size,
        "--threshold": options.threshold != usual.threshold and f"{options.threshold * 100:g}%",
        "--floor": options.floor is not None and f"{options.floor * 100:g}%",
        "--allocator": not options.steady and "stock",
    }
    given = [f"{flag}={value}" for flag, value in flags.items() if value]
    return [*named, *given, *["--base-suite"] * with_base_suite]


def deliver(result: Comparison, outputs: Outputs) -> Exit:
    result.fail_on = list(dict.fromkeys([*result.fail_on, *outputs.fail_on]))
    if result.shard and result.verdict == "broken":
        # That nothing at all was measured is for `merge` to say.
        broken = any(case.verdict == "broken" for case in result.cases)
        result.verdict = "broken" if broken else "skipped"
    report.show(result, outputs.everything)
    if outputs.timings:
        tables.show([timings.table(result.phases)])
    _write(result, outputs)
    return verdict.exit_status(result)


def _write(result: Comparison, outputs: Outputs) -> None:
    if outputs.json:
        files.write(outputs.json, result.to_json())
    if outputs.markdown:
        files.write(outputs.markdown, report.markdown(result))
    if outputs.html:
        from torchpace.render import pages

        files.write(outputs.html, pages.comparison(result))


def _unbuilt(
    project: Project, targets: Sequence[Target], options: Options, error: BuildError
) -> Comparison:
    """A failed build as a result, so that the reason reaches a pull request."""
    base, head = (Build(label=t.label, commit=t.commit, python="", packages={}) for t in targets)
    failure = verdict.unmeasured(cases.Case("build", (), {}), None, ("failed", error.summary))
    return options.result(base, head, project.where.size, [failure])
