"""A comparison's first step: which cases to measure, and how closely."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.checkout.sides import Side
from torchpace.checkout.workspace import Workspace
from torchpace.compare.options import Options
from torchpace.impact.change import Change
from torchpace.impact.diff import EditedCode
from torchpace.impact.footprint import Footprint, Named
from torchpace.measure.launcher import Launcher
from torchpace.measure.measurement import Measurement, NextRound
from torchpace.measure.workers import Workers
from torchpace.records import Basis, Comparison, EditState
from torchpace.records.comparison import UNFINISHED
from torchpace.worker.protocol import FIRST_CALL, START_UP


class Standing(NamedTuple):
    """What became of one piece of edited code."""

    state: EditState
    cause: str | None = None
    # The labels of the cases that the cause is about.
    cases: Sequence[str] = ()
    cut_short: bool = False
    firm: bool = False
    # Whether the cause is that its cases leave the simulated GPU idle.
    on_host: bool = False
    # As in `EditVerdict`.
    size: str | None = None
    not_grown: str | None = None


CUT_SHORT = Standing("not judged", UNFINISHED, cut_short=True)
# The most that Python takes around a simulated operator, and the least that is no noise.
_SECONDS_AN_OPERATOR, _LEAST_SECONDS = 5e-4, 0.02
# These qualify "judged".
HIDDEN = "it has no clock of its own where it is compiled, or run by another program"
AT_IMPORT_ONLY = "it runs as the suite is imported, which no benchmark times"


class Triage:
    """This one measures every chosen case closely, and knows nothing of what they run.

    Its subclasses learn that, each in the way that suits a kind of suite. `SuiteComparison` calls
    the methods in the order in which they stand here.
    """

    # Whether the workers' first calls are to be traced.
    traces = False

    def __init__(
        self, workspace: Workspace, sides: Sequence[Side], change: Change, options: Options
    ) -> None:
        self.workspace, self.sides, self.change, self.options = workspace, sides, change, options
        # A measurement that is not in here is measured closely.
        self.bases: dict[Measurement, Basis] = {}
        # How the change reaches each, and what each was seen to use on either side.
        self.causes: dict[Measurement, str] = {}
        self.footprints: dict[Measurement, list[Footprint]] = {}
        self.measurements: Sequence[Measurement] = ()
        # Every case of the suite, once that is known.
        self.cases: Sequence[Case] = ()
        # Those that the options choose, where not all of them get workers.
        self.chosen: list[Case] = []
        # The cases and parts that are to get a verdict, and the clocks that may, each with its
        # function if it has one.
        self.picked: Collection[Case] = ()
        self.clocks: dict[str, Named | None] = {FIRST_CALL: None, START_UP: None}

    def prepare(self) -> bool:
        """Before any worker starts. Gives whether there is anything for workers to do."""
        return True

    def choose(self, launcher: Launcher) -> Callable[[Sequence[Case]], list[Case]] | None:
        """What picks the cases to measure, if the options alone do not."""
        return None

    def first_round(
        self, launcher: Launcher, measurements: Sequence[Measurement]
    ) -> dict[Measurement, NextRound]:
        """Those that need workers, the likeliest first."""
        self.measurements = measurements
        if self.change.empty and not self.options.measure_all:
            self.bases |= dict.fromkeys(measurements, "identical")
            return {}
        return {
            measurement: NextRound(
                counting=measurement.untimed or measurement.case not in self.picked
            )
            for measurement in measurements
            if measurement.running
        }

    def imported(self) -> list[Footprint]:
        """What importing the suite, and running it, was seen to use."""
        return []

    def after_counting(
        self, measurement: Measurement, workers: Workers, asked: NextRound
    ) -> NextRound:
        return asked

    def after_turns(self, measurement: Measurement, workers: Workers) -> None:
        """As in `FirstLook`."""

    def after_round(self) -> Mapping[Measurement, NextRound]:
        """Gives those that now need a round, whatever their readings say."""
        return {}

    def more_cases(self, launcher: Launcher) -> dict[Measurement, NextRound]:
        """Those that the rounds so far call for, and what each needs."""
        return {}

    def confirms(self, measurement: Measurement) -> bool:
        """Whether counts of it that differ are worth repeating until they are facts."""
        return True

    def finish(self) -> None:
        """However the rounds have ended."""

    def at_size(self, measurement: Measurement) -> list[Measurement]:
        """The grown calls that say more of the change than this case does, if any do."""
        return []

    def edited_code(self) -> list[EditedCode]:
        return []

    def standing(self, code: EditedCode) -> Standing:
        raise NotImplementedError

    def stopped(self) -> Collection[str]:
        """The labels of the tests that were run for the change, and did not pass on both sides."""
        return ()

    def add_to(self, result: Comparison) -> None:
        """What only it knows."""

    def hand_on(self, head: Side, edited_modules: set[str]) -> None:
        """Give the head the part of the base's record that holds for it, if `finish` has not."""


def standing_of(runners: Sequence[Measurement]) -> Standing | None:
    """Of code that these cases run. None if there are none."""
    # A test that stops in a later round loses its rows too.
    kept = (case for case in runners if case.case.policy.must_run or not case.stopped)
    compared = [case for case in kept if case.is_compared]
    # Its memory says nothing of its speed.
    compared = [case for case in compared if case.timed] or compared
    if beyond := beyond_forecast(compared):
        return beyond
    if any(not (case.uncounted or _stays_on_host(case)) for case in compared):
        return Standing("judged")
    for case in filter(_stays_on_host, compared):
        cause = f"{case.case.label} puts no tensor on the GPU, so there is nothing to forecast"
        return Standing("not judged", cause, on_host=True)
    for case in compared:
        return Standing("not judged", f"{case.case.label} was not counted: {case.uncounted}")
    for case in runners:
        base, head = map(case.stopped.get, case.side_cases)
        if head and not base:
            cause = f"{case.case.label} {head.status} on the head: {head.reason}"
            return Standing("not judged", cause, [case.case.label])
    if any(not case.stopped for case in runners):
        return CUT_SHORT
    return Standing("new", "only cases that the base cannot run come to it") if runners else None


def beyond_forecast(runners: Sequence[Measurement]) -> Standing | None:
    """Of code that these cases run, if one of them has gained time that a forecast cannot see."""
    for case in runners:
        if seconds := _added_outside_torch(case):
            cause = (
                f"{case.case.label} takes {units.quantity(seconds, 'seconds')} more outside torch's"
                " operators, which a forecast leaves out. Compare it without --gpu"
            )
            return Standing("not judged", cause, firm=True)
    return None


def _added_outside_torch(measurement: Measurement) -> float:
    """The real seconds that a forecast's head has added there, if they are beyond any noise."""
    profiles = (measurement.profiles.get(side_case) for side_case in measurement.side_cases)
    base, head = (profile and profile.forecast for profile in profiles)
    if not (base and head):
        return 0
    before, after = (measurement.counts[side][0]["operators"] for side in measurement.side_cases)
    operators = max(0, after - before) + max(0, head.host_operators - base.host_operators)
    least = max(_LEAST_SECONDS, base.seconds / 20) + operators * _SECONDS_AN_OPERATOR
    both = zip(base.outside_seconds, head.outside_seconds, strict=True)
    return max((new - old for old, new in both if new - old > max(least, old / 2)), default=0)


def _stays_on_host(measurement: Measurement) -> bool:
    """Whether its work has changed, and none of that is on the simulated GPU."""
    counts = [processes[0] for processes in measurement.counts.values()]
    return (
        bool(counts)
        and all(own.get("gpu_bytes") == 0 for own in counts)
        and counts[0] != counts[-1]
    )
