"""Which cases are measured past a budget that the user has not chosen."""

import pytest

from torchpace.cases import Case
from torchpace.compare.options import Options
from torchpace.compare.scheduler import Scheduler
from torchpace.compare.triage import Triage
from torchpace.measure.measurement import Measurement
from torchpace.measure.workers import SideCase
from torchpace.stats.estimate import Reading
from torchpace.suites.tests import Tests as Suite

DISTURBED_ONCE = [(36, 31), (12, 60), (15, 62), (12, 35)]


@pytest.mark.parametrize(
    ("milliseconds", "budget", "goes_on"),
    [
        (DISTURBED_ONCE, None, True),
        (DISTURBED_ONCE, 30, False),
        ([(36, 31), (12, 15), (15, 18), (12, 15)], None, False),
    ],
)
def test_one_disturbed_round_does_not_let_a_far_slower_test_pass(milliseconds, budget, goes_on):
    case = Case("test_it", (), {"name": "test_it", "type": "time", "unit": "seconds"}, Suite.policy)
    sides = [SideCase(0, case), SideCase(1, case)]
    rounds = [
        [{side: Reading.of(time / 1000) for side, time in zip(sides, pair, strict=True)}]
        for pair in milliseconds
    ]
    measurement, options = Measurement(sides, rounds, begun=True), Options(budget=budget)
    scheduler = Scheduler(options, {}, Triage(None, [], None, options))
    assert scheduler.needs([measurement])[measurement].ignore_budget == goes_on
