"""One verdict for a case that two versions of its benchmark have judged."""

from collections.abc import Sequence

from torchpace.compare.verdict_word import word
from torchpace.records import CaseVerdict, WorkChange


def sterner(new: CaseVerdict, old: CaseVerdict) -> CaseVerdict:
    """Of a case's verdicts under its edited benchmark and under the base's."""
    lost = new.verdict in ("added", "skipped", "removed")
    compared = bool(old.pairs) or (old.basis == "identical" and new.verdict == "added")
    worse = (old.regression, old.suspect) > (new.regression, new.suspect)
    if new.verdict == "skipped" and old.verdict in ("broken", "removed") and not old.on_base:
        new.verdict = "removed"
        new.reason = f"its benchmark now skips ({new.reason}), and the base's stops: {old.reason}"
    if new.verdict == "broken" or not (worse or (lost and compared)):
        return new
    edit = f"; the edited one is {word(new)}" + (f": {new.reason}" if new.reason else "")
    old.reason = "; ".join(filter(None, [old.reason, "compared with the base's benchmark" + edit]))
    return old


def deleted(row: CaseVerdict) -> CaseVerdict:
    reason = "this change deletes its benchmark"
    if row.verdict in ("broken", "removed"):
        reason += f", and the head cannot run it: {row.reason}"
    elif not (row.regression or row.suspect):
        reason += f", which reads {word(row)} on the head"
    row.reason, row.verdict = reason, row.verdict if row.regression or row.suspect else "removed"
    return row


def instead(new: CaseVerdict, old: CaseVerdict | None) -> CaseVerdict:
    """The verdict of an edited benchmark, where the base's is broken on the head."""
    if new.verdict == "skipped" and old and not old.on_base:
        new.verdict = "removed"
    if old and new.verdict != "broken":
        why = f"judged by the edited benchmark; the base's stops: {old.reason}"
        new.reason = "; ".join(filter(None, [new.reason, why]))
    return new


def joined(first: Sequence[WorkChange], second: Sequence[WorkChange]) -> list[WorkChange]:
    """Of the two versions' rows for one case and counter, the one that has grown more."""
    rows = sorted([*first, *second], key=lambda row: row.head - row.base)
    kept = {(row.case, row.counter): row for row in rows}
    return [
        kept[key] for key in dict.fromkeys((row.case, row.counter) for row in [*first, *second])
    ]
