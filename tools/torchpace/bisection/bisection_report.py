"""A bisection, for the terminal."""

from torchpace.basics import units
from torchpace.records import Bisection, Comparison
from torchpace.render import terminal
from torchpace.report import case_words, formats


def show(result: Bisection) -> None:
    if result.regressions:
        _show_search(result)
    if result.comparison:
        formats.show(result.comparison)
        terminal.say("")
        terminal.say(_conclusion(result, result.comparison), "bold")
    for commit, subject in zip(result.commits, result.subjects, strict=True):
        terminal.say(f"{commit} {subject}")


def _show_search(result: Bisection) -> None:
    case, *others = result.regressions
    terminal.say(
        f"{'Unconfirmed' if case.gross else 'Confirmed'}: {case.shown} is"
        f" {case_words.change(case)} {case_words.interval(case)}"
    )
    if others:
        terminal.say(
            f"Following it, as the worst of {len(others) + 1} regressions. Choose another with -b."
        )
    for probe in result.probes:
        if probe.found == "passed over":
            terminal.say(f"{probe.commit[:8]}  passed over: {probe.evidence}")
        else:
            terminal.say(
                f"{probe.commit[:8]}  {probe.found:4}  {probe.evidence}  {probe.subject[:70]}"
            )
    terminal.say("")


def _conclusion(result: Bisection, comparison: Comparison) -> str:
    ends = f"between {comparison.base.label} and {comparison.head.label}"
    undecided = [case for case in comparison.cases if case.verdict == "inconclusive"]
    if result.verdict == "no regression":
        return f"No regression {ends}."
    if result.verdict == "inconclusive":
        gated = [case for case in undecided if case.better]
        return (
            f"Undecided: {units.count(len(gated), 'case')} may have regressed {ends}. Run again"
            " with -b and a larger --budget."
        )
    if undecided:
        return "The likeliest first bad commit, undecided against its parent:"
    if result.verdict == "unconfirmed":
        return "The regression is real, but no one commit accounts for it. It passes halfway at:"
    if len(result.commits) > 1:
        return "The first bad commit is one of these; the earlier ones cannot be measured:"
    return "The first bad commit, confirmed against its parent:"
