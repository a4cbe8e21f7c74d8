"""What importing the project loads on each side, in an interpreter that has loaded nothing else.

Under a suite, a package that the tests import anyway would hide that the project now does too.
"""

from collections.abc import Iterable

from torchpace.cases import Case, Policy
from torchpace.compare import verdict
from torchpace.impact.change import Change
from torchpace.impact.footprint import Footprint
from torchpace.measure.launcher import Launcher
from torchpace.measure.process import IMPORT_TIMEOUT, Stopped
from torchpace.measure.profiles import parse
from torchpace.reasons.clues import of_imports
from torchpace.records import CaseVerdict, WorkChange
from torchpace.records.profiles import Profile
from torchpace.worker import protocol

_MOST_PACKAGES = 3
# New packages fail the check where they take this share of the head's import, and so long. Both
# are read in one process, so a slow machine does not move the share.
_SHARE, _SECONDS = 0.5, 0.2


class Imports:
    def __init__(self) -> None:
        self.cases: list[CaseVerdict] = []
        self.work: list[WorkChange] = []

    def compare(self, launcher: Launcher, change: Change, seen: Iterable[Footprint]) -> None:
        """Of the edited packages that the suite was seen to import: a script is not to be run."""
        imported = {file for footprint in seen for file in footprint.imported}
        tops = {file.partition("/")[0].removesuffix(".py") for file in change.at_import & imported}
        for package in sorted(filter(str.isidentifier, tops))[:_MOST_PACKAGES]:
            if profiles := _profiles(launcher, package):
                self._judge(f"import {package}", *profiles)

    def _judge(self, name: str, base: Profile, head: Profile) -> None:
        new, gone = of_imports.new_on(head, base), of_imports.new_on(base, head)
        if not (new or gone):
            return
        before, after = (sum(row.modules for row in side.imports) for side in (base, head))
        place = str(new[0].place) if new else None
        reasons = list(of_imports.lines(base, head))
        seconds = [sum(row.seconds for row in side.imports) for side in (base, head)]
        added = sum(row.seconds for row in new) - sum(row.seconds for row in gone)
        if after > before and added >= max(_SECONDS, _SHARE * seconds[1]):
            case = Case(name, (), {"type": "time", "unit": "seconds"}, Policy(must_run=False))
            row = verdict.unmeasured(case, None, None)
            row.verdict, row.place, row.why = "slower", place, reasons
            row.base, row.head = seconds
            row.reason = "read once, in a new interpreter"
            self.cases.append(row)
        elif before != after:
            change = WorkChange(
                case=name, function=None, counter="modules", base=before, head=after, place=place
            )
            change.why = reasons[0] if reasons else None
            self.work.append(change)


def _profiles(launcher: Launcher, package: str) -> list[Profile]:
    """None if it cannot be imported alone, as when only one side has it."""
    try:
        with (
            launcher.phase("importing"),
            launcher.child(0, IMPORT_TIMEOUT) as base,
            launcher.child(1, IMPORT_TIMEOUT) as head,
        ):
            for child in base, head:
                child.send(protocol.ImportAlone(package))
            replies = [
                child.receive(protocol.ImportAlone, IMPORT_TIMEOUT) for child in (base, head)
            ]
    except Stopped:
        return []
    return [
        parse(reply["profile"], side) for reply, side in zip(replies, launcher.sides, strict=True)
    ]
