"""The rule's error rates, on seeded simulated machines."""

import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mstats

from torchpace.cases import Case
from torchpace.decide import estimate, ranking, rates, verdict
from torchpace.records import Rule

CASES = 20
RULE = Rule(family=CASES)


class Machine:
    """Parents and children with biases of their own, a drifting speed, and heavy tails."""

    def __init__(self, seed, parent=0.015, child=0.012):
        self.chance, self.parent, self.child = random.Random(seed), parent, child

    def pair(self, slowdown, parents):
        chance = self.chance
        biases = [parent + chance.gauss(0, self.child / math.sqrt(2)) for parent in parents]
        if chance.random() < 0.04:
            biases[chance.randrange(2)] += chance.uniform(0.25, 0.55)
        biases[1] += math.log1p(slowdown)
        samples, speed, trend = [[], []], 0.0, chance.gauss(0, 0.004)
        order = chance.sample((0, 1), 2)
        for _ in range(8):
            for side in order:
                speed += trend + chance.gauss(0, 0.005)
                spike = chance.expovariate(2) if chance.random() < 0.05 else 0
                samples[side].append(math.exp(speed + biases[side] + spike))
        levels = estimate.levels([samples[side] for side in order])
        return tuple(levels[side] for side in order)

    def round(self, slowdown=0.0, pairs=1):
        parents = [self.chance.gauss(0, self.parent / math.sqrt(2)) for _ in range(2)]
        return estimate.log_ratios([[self.pair(slowdown, parents) for _ in range(pairs)]])[0]

    def decide(self, slowdown=0.0, pairs=1):
        return rates.sequential(lambda: self.round(slowdown, pairs), RULE)


def test_identical_code_raises_few_alarms_and_is_mostly_decided():
    machine = Machine(1)
    comparisons = [[machine.decide().outcome for _ in range(CASES)] for _ in range(400)]
    assert sum("up" in found or "down" in found for found in comparisons) <= 4
    assert sum(found.count("inconclusive") for found in comparisons) <= 0.1 * 400 * CASES


def test_many_pairs_from_biased_parents_are_not_taken_for_evidence():
    machine = Machine(2, parent=0.04, child=0.002)
    outcomes = [machine.decide(pairs=4).outcome for _ in range(600)]
    assert outcomes.count("up") + outcomes.count("down") <= 1


@pytest.mark.parametrize(("slowdown", "outcome"), [(0.05, "up"), (0.2, "up"), (-0.1, "down")])
def test_real_changes_are_found_and_their_intervals_hold(slowdown, outcome):
    machine = Machine(3)
    findings = [machine.decide(slowdown) for _ in range(400)]
    assert sum(finding.outcome == outcome for finding in findings) >= 0.9 * 400
    assert sum(f.interval[0] <= 1 + slowdown <= f.interval[1] for f in findings) >= 0.93 * 400


def test_a_clear_one_per_cent_is_the_same_and_a_clear_three_is_slower():
    wobble = [0.0001, -0.0001] * 4
    assert verdict.judge([0.01 + w for w in wobble], RULE).outcome == "same"
    assert verdict.judge([0.03 + w for w in wobble], RULE).outcome == "up"


def test_a_very_noisy_case_ends_inconclusive():
    finding = Machine(4, parent=0.5).decide()
    assert (finding.outcome, finding.settled) == ("inconclusive", True)


def test_more_cases_need_more_evidence():
    logs = [0.05, 0.06, 0.04, 0.055, 0.045, 0.05]
    assert verdict.judge(logs, Rule(family=1)).outcome == "up"
    assert verdict.judge(logs, Rule(family=1000)).outcome != "up"


LOGS = st.lists(st.floats(-1, 1), min_size=1, max_size=40)


@given(LOGS)
def test_swapping_the_sides_mirrors_the_finding(logs):
    one, other = verdict.judge(logs, RULE), verdict.judge([-log for log in logs], RULE)
    assert one.ratio == pytest.approx(1 / other.ratio)
    assert one.outcome == {"up": "down", "down": "up"}.get(other.outcome, other.outcome)


@given(LOGS)
def test_same_means_an_interval_within_the_threshold(logs):
    finding = verdict.judge([log / 20 for log in logs], RULE)
    within = (
        finding.interval and finding.interval[0] >= 1 / 1.0501 and finding.interval[1] <= 1.0501
    )
    assert within or finding.outcome != "same"


def test_the_estimate_agrees_with_scipy():
    chance = random.Random(5)
    values = [chance.gauss(0, 1) for _ in range(40)]
    found = estimate.of(values)
    assert found.centre == pytest.approx(mstats.trimmed_mean(values, (0.15, 0.15)))
    assert found.error == pytest.approx(mstats.trimmed_stde(values, (0.15, 0.15)), rel=0.02)


def test_a_pairs_stated_error_is_its_real_spread():
    chance = random.Random(7)
    pairs = [
        [[chance.lognormvariate(0, 0.1) for _ in range(40)] for _ in range(2)] for _ in range(500)
    ]
    spread = statistics.stdev(estimate.log_ratio(*estimate.levels(pair)) for pair in pairs)
    assert statistics.fmean(map(estimate.levels_error, pairs)) == pytest.approx(spread, rel=0.15)
    assert estimate.levels_error([[1, 1], [1, 1]]) == math.inf


def test_steady_drift_does_not_fall_on_the_later_process():
    chance = random.Random(8)
    turns = [1.02**turn * chance.lognormvariate(0, 0.02) for turn in range(400)]
    assert estimate.log_ratio(*estimate.levels([turns[::2], turns[1::2]])) == pytest.approx(
        0, abs=0.008
    )


def test_a_count_that_leaves_zero_is_larger_with_no_ratio():
    case = Case("m.track_x", (), {"type": "track", "better": "lower"})
    result = verdict.of_case(case, [[(0, 64)]] * 4, None, None, RULE)
    assert (result.verdict, result.ratio, result.regression) == ("larger", None, True)


def test_resampling_counts_a_lasting_bias_against_the_rule():
    fair, biased = [-0.004, 0.0, 0.004], [0.036, 0.04, 0.044]
    assert rates.false_alarms([fair], RULE, 50).hits == 0
    assert rates.false_alarms([fair, biased], RULE, 50).hits >= 45
    assert rates.detections([fair], RULE, 0.05, 50).hits == 50


def test_rank_calls_a_tie_a_tie():
    chance = random.Random(6)
    truth = {"base": 2.0, "one": 1.0, "twin": 1.0}

    def leaders():
        rounds = [
            [{v: t * chance.lognormvariate(0, 0.03) for v, t in truth.items()}] for _ in range(6)
        ]
        return ranking.leaders(rounds, list(truth))

    found = [leaders() for _ in range(200)]
    assert found.count(["one", "twin"]) >= 190
    assert not any("base" in names for names in found)


def test_a_late_failure_on_the_base_does_not_excuse_a_regression():
    case = Case("m.time_x", (), {"type": "time"})
    result = verdict.of_case(case, [[(1, 2)]] * 6, ("failed", "timed out"), None, RULE)
    assert (result.verdict, "timed out" in result.reason) == ("slower", True)
