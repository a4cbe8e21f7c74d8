"""A step as the site's tables and charts describe it."""

import dataclasses

from torchpace.basics import units
from torchpace.records.regressions import CaseStep, Regression
from torchpace.regressions import wording
from torchpace.timeline.series import Series, SeriesChange


@dataclasses.dataclass(frozen=True)
class ListedStep:
    series: Series
    change: SeriesChange
    # Both are None unless the change is part of a regression.
    case_step: CaseStep | None
    regression: Regression | None

    @property
    def worse(self) -> bool:
        better = self.series.case.better
        return bool(better) and self._rose == (better == "lower")

    @property
    def _rose(self) -> bool:
        return self.change.after > self.change.before

    @property
    def words(self) -> str:
        """Such as "1.20× slower"."""
        if self.series.case.unit == "seconds":
            direction = "slower" if self._rose else "faster"
        else:
            direction = "larger" if self._rose else "smaller"
        ratio = self.change.ratio
        return direction if ratio is None else f"{units.ratio(max(ratio, 1 / ratio))}× {direction}"

    @property
    def state(self) -> str:
        return self.case_step.state if self.case_step else ""

    @property
    def tone(self) -> str:
        """Its CSS class."""
        if self.state == "accepted":
            return "warn"
        if self.state in ("recovered", "dismissed"):
            return "dim"
        if not self.series.case.better:
            return ""
        return "bad" if self.worse else "good"

    @property
    def standing(self) -> str:
        return wording.standing(self.case_step) if self.case_step else ""

    @property
    def accepted_reason(self) -> str | None:
        return wording.accepted_reason(self.case_step) if self.case_step else None
