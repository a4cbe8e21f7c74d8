"""`torchpace compare`: a paired verdict for two refs or two pins."""

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torchpace
from torchpace import cases, files
from torchpace.checkout import sides
from torchpace.checkout.project import Project
from torchpace.checkout.sides import Target
from torchpace.commands import base_suite, pairing
from torchpace.decide import verdict, why
from torchpace.errors import BuildError, Exit
from torchpace.measure.hardware import hardware
from torchpace.records import Build, Comparison, Rule
from torchpace.render import comparison as report
from torchpace.render import tables, terminal, timings


@dataclasses.dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    everything: bool = False
    timings: bool = False


def compare(
    project: Project,
    base: str | None,
    head: str | None,
    options: pairing.Options,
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
        if with_base_suite:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torchpace-")))
            suite = base_suite.export(project, built[0].commit, folder / "base")
            built = [dataclasses.replace(side, suite=suite) for side in built]
        result = pairing.compare(built[0], built[1], options, step)
        if with_base_suite:
            base_suite.try_edited(project, built[1], folder / "head", options, result, step)
    if packages := why.packages(result.base, result.head):
        result.notes.append(f"Packages differ: {', '.join(packages[:8])}.")
    result.phases["building"] = building
    result.seconds = time.perf_counter() - start
    return deliver(result, outputs)


def deliver(result: Comparison, outputs: Outputs) -> Exit:
    if result.shard and result.verdict == "broken":
        # That nothing at all was measured is for `merge` to say.
        broken = any(case.verdict == "broken" for case in result.cases)
        result.verdict = "broken" if broken else "skipped"
    report.show(result, outputs.everything)
    if outputs.timings:
        tables.show([timings.table(result.phases)])
    _write(result, outputs)
    return verdict.exit_status(result.verdict, result.cases)


def _write(result: Comparison, outputs: Outputs) -> None:
    if outputs.json:
        files.write(outputs.json, result.to_json())
    if outputs.markdown:
        files.write(outputs.markdown, report.markdown(result))
    if outputs.html:
        from torchpace.render import pages

        files.write(outputs.html, pages.comparison(result))


def _unbuilt(
    project: Project, targets: Sequence[Target], options: pairing.Options, error: BuildError
) -> Comparison:
    """A failed build as a result, so that the reason reaches a pull request."""
    base, head = (Build(label=t.label, commit=t.commit, python="", packages={}) for t in targets)
    return Comparison(
        verdict="broken",
        base=base,
        head=head,
        cases=[
            verdict.of_case(
                cases.Case("build", (), {}), [], None, ("failed", error.summary), Rule()
            )
        ],
        rule=Rule(threshold=options.threshold),
        size=project.where.size,
        allocator="steady" if options.steady else "stock",
        hardware=[hardware()],
        seconds=0,
        shard=str(options.shard) if options.shard else None,
        torchpace=torchpace.__version__,
    )
