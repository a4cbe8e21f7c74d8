"""The glossary at the end of a report's page."""

from torchpace.records import Comparison
from torchpace.report import case_words
from torchpace.report.document import Term


def terms(comparison: Comparison) -> tuple[Term, ...]:
    unchanged = case_words.meanings(comparison)
    sizes = {case.floor or comparison.rule.floor for case in comparison.cases}
    floors = " or ".join(f"{100 * size:g}%" for size in sorted(sizes or {comparison.rule.floor}))
    definitions = {
        "base, head": "The old code and the new. 1.10× slower is 10% more time on the head, and"
        " 2.00× faster is half the time.",
        "95% interval": "The range in which the verdict's number very likely lies.",
        "slower, larger": f"Shown to have grown by more than its floor, which here is {floors}."
        " Where that is worse, it fails the check.",
        "accepted": "Worse, but a `Perf-Accept` trailer or `--accept` says that it is intended. It"
        " passes.",
        "undecided": "Shown neither to have changed nor to be the same. A suspect is one that looks"
        " worse.",
        **{word: f"{meaning.capitalize()}." for word, meaning in unchanged.items()},
        "grown": "A call that a test makes, run again on larger inputs.",
        "added, removed, broken": "Only the head ran it; only the base ran it; the head crashed or"
        " gave a wrong answer.",
        "geometric mean": "The average of the timed cases' ratios, each with the same weight. It"
        " has no say in the verdict.",
        "allocator": "With `steady`, the C library's memory thresholds are held still while timing."
        " With `stock` they are not.",
    }
    return tuple(Term(term, definition) for term, definition in definitions.items())
