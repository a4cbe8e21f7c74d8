"""The procedure's error rates, on seeded simulated machines."""

import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import mstats

from torchpace.calibration import rates
from torchpace.cases import Case
from torchpace.compare import verdict
from torchpace.measure.process import Stopped
from torchpace.ranking import standings
from torchpace.records import Rule
from torchpace.stats import betting, estimate, procedure, quantiles
from torchpace.stats.estimate import Reading, Round

CASES = 20
RULE = Rule(family=CASES)
SHARP = Rule(family=CASES, threshold=0.02, floor=0.01)
TIMED = Case("m.time_x", (), {"type": "time"})
COUNTER = Case("m.track_x", (), {"type": "track", "better": "lower"})

# One process's log time, less the true one.
NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.014),
    "two speeds": lambda chance: chance.gauss(0, 0.002) + math.log(1.2) * chance.getrandbits(1),
    "heavy tails": lambda chance: 0.005 * math.tan(math.pi * (chance.random() - 0.5)),
    "rarely slow": lambda chance: chance.gauss(0, 0.008) + 0.4 * (chance.random() < 0.05),
}


def decide(noise, chance, slowdown=0.0, rule=RULE):
    def draw(long):
        log = NOISES[noise](chance) - NOISES[noise](chance) + math.log1p(slowdown)
        return Round(log, log + chance.gauss(0, 0.01), long)

    return rates.sequential(draw, rule)


def rounds(logs):
    return [Round(log, log) for log in logs]


def measured(pairs):
    return [[(Reading.of(base), Reading.of(head))] for base, head in pairs]


def until_settled(case, draw, rule):
    pairs = [draw()]
    while not verdict.find(case, measured(pairs), rule).settled:
        pairs.append(draw())
    return verdict.of_case(case, measured(pairs), None, None, rule)


class Machine:
    """Forkers and children with biases of their own, a drifting speed, and disturbed turns."""

    def __init__(self, seed, forker=0.015, child=0.012, every=1):
        self.chance, self.forker, self.child, self.every = random.Random(seed), forker, child, every

    def pair(self, slowdown, forkers, long):
        chance = self.chance
        biases = [forker + chance.gauss(0, self.child / math.sqrt(2)) for forker in forkers]
        samples, speed, trend = [[], []], 0.0, chance.gauss(0, 0.002)
        order = chance.sample((0, 1), 2)
        for turn in range(1, 61 if long else 9):
            for side in order:
                speed += trend + chance.gauss(0, 0.005)
                spike = chance.expovariate(2) if chance.random() < 0.05 else 0
                slow = 1 + side * slowdown * self.every * (turn % self.every == 0)
                samples[side].append(slow * math.exp(speed + biases[side] + spike))
        levels = estimate.levels([samples[side] for side in order])
        return tuple(Reading(levels[order[s]], statistics.fmean(samples[s]), long) for s in (0, 1))

    def decide(self, slowdown=0.0, pairs=1):
        def draw(long):
            forkers = [self.chance.gauss(0, self.forker / math.sqrt(2)) for _ in range(2)]
            return estimate.rounds([[self.pair(slowdown, forkers, long) for _ in range(pairs)]])[0]

        return rates.sequential(draw, RULE)


def chance_of_an_alarm(rule, most=40):
    """Exactly, where each round is as likely to read 30% up as down: the worst noise for a bet."""
    going, alarm = {0: 1.0}, 0.0
    for count in range(1, most + 1):
        reached = {up: (going.get(up, 0) + going.get(up - 1, 0)) / 2 for up in range(count + 1)}
        going = {}
        for up, chance in reached.items():
            found = procedure.judge(rounds([0.3] * up + [-0.3] * (count - up)), rule)
            if found.outcome in ("up", "down"):
                alarm += chance
            elif chance:
                going[up] = chance
    return alarm


@pytest.mark.parametrize("rule", [Rule(floor=0), Rule(floor=0, family=20, parts=3)])
def test_the_bar_for_evidence_is_high_enough_and_half_of_it_is_not(rule):
    # The other half of the error rate is for the totals.
    allowed = rule.alpha / 2 / rule.family / rule.parts
    halved = rule.model_copy(update={"alpha": 2 * rule.alpha})
    assert chance_of_an_alarm(rule) <= allowed < chance_of_an_alarm(halved)


def test_processes_of_two_speeds_do_not_hide_a_slowdown_of_their_own_size():
    chance = random.Random(1)

    def reads_same():
        logs = []
        while len(logs) < 12:
            logs.append(math.log(1.2) + NOISES["two speeds"](chance) - NOISES["two speeds"](chance))
            if procedure.judge(rounds(logs), RULE).outcome == "same":
                return True
        return False

    assert sum(reads_same() for _ in range(1500)) <= 1


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("rule", [RULE, SHARP], ids=["5%", "2%"])
def test_the_error_rate_holds_whatever_shape_the_noise_has(noise, rule):
    """At a rate high enough to count, which tries the same inequality."""
    chance, lax = random.Random(1), rule.model_copy(update={"alpha": 0.04, "family": 1})
    outcomes = [decide(noise, chance, rule=lax).outcome for _ in range(150)]
    assert outcomes.count("up") + outcomes.count("down") <= 0.04 * 150


def test_a_suite_of_2000_raises_no_alarm_and_still_finds_five_per_cent():
    chance, rule = random.Random(2), Rule(family=2000)
    outcomes = [
        decide(noise, chance, rule=rule).outcome for noise in ["normal"] * 1900 + [*NOISES] * 25
    ]
    assert not {"up", "down"} & set(outcomes)
    assert outcomes[:1900].count("inconclusive") == 0
    assert sum(decide("normal", chance, 0.05, rule).outcome == "up" for _ in range(100)) >= 95


def test_drift_and_the_bias_of_forkers_raise_no_alarm():
    machine = Machine(1)
    assert {machine.decide().outcome for _ in range(10 * CASES)} == {"same"}
    machine = Machine(2, forker=0.04, child=0.002)
    assert not {machine.decide(pairs=3).outcome for _ in range(40)} & {"up", "down"}


def test_counters_that_flip_raise_no_alarm_and_one_that_grew_takes_eight_rounds():
    chance = random.Random(3)
    flips = (lambda: tuple(chance.choice((100, 200)) for _ in range(2)) for _ in range(600))
    assert not any(until_settled(COUNTER, flip, Rule(family=300)).changed for flip in flips)
    grown = until_settled(COUNTER, lambda: (100, 103), Rule())
    assert (grown.verdict, len(grown.pairs)) == ("larger", 8)


@pytest.mark.parametrize(
    ("noise", "slowdown", "rule", "outcome"),
    [
        ("normal", 0.05, RULE, "up"),
        ("normal", -0.1, RULE, "down"),
        ("normal", 0.02, SHARP, "up"),
        ("heavy tails", 0.05, RULE, "up"),
        ("rarely slow", 0.02, SHARP, "up"),
        ("two speeds", 0.1, RULE, "up"),
    ],
)
def test_real_changes_are_found_and_their_intervals_hold(noise, slowdown, rule, outcome):
    chance = random.Random(4)
    findings = [decide(noise, chance, slowdown, rule) for _ in range(100)]
    assert sum(finding.outcome == outcome for finding in findings) >= 90
    assert sum(f.interval[0] <= 1 + slowdown <= f.interval[1] for f in findings) >= 93


@pytest.mark.parametrize("every", [5, 50])
def test_a_few_slow_calls_are_found_by_their_total(every):
    machine = Machine(5, every=every)
    findings = [machine.decide(0.2) for _ in range(50)]
    assert sum(finding.outcome == "up" and finding.of_total for finding in findings) >= 45


@pytest.mark.parametrize("noise", NOISES)
def test_an_interval_looked_at_after_every_round_misses_one_time_in_twenty(noise):
    chance, misses = random.Random(6), 0
    for _ in range(200):
        logs = [NOISES[noise](chance) - NOISES[noise](chance) for _ in range(40)]
        bets = (betting.above(logs[:count], 0, sign) for count in range(6, 41) for sign in (1, -1))
        misses += max(bets) >= betting.INTERVAL_ODDS
    assert misses <= 0.05 * 200


def test_the_floor_is_the_smallest_change_that_counts():
    wobble = [0.0001, -0.0001] * 12
    outcomes = [
        procedure.judge(rounds(math.log(ratio) + w for w in wobble), Rule(floor=floor)).outcome
        for ratio, floor in ((1.01, 0.02), (1.03, 0.02), (1.09, 0.1), (1.11, 0.1))
    ]
    assert outcomes == ["same", "up", "same", "up"]


def test_a_very_noisy_case_ends_inconclusive():
    finding = Machine(4, forker=0.5).decide()
    assert (finding.outcome, finding.settled) == ("inconclusive", True)


def test_more_cases_need_more_evidence():
    evidence = rounds([0.05, 0.06] * 7)
    assert procedure.judge(evidence, Rule(family=1)).outcome == "up"
    assert procedure.judge(evidence, Rule(family=1000)).outcome != "up"


@pytest.mark.parametrize(
    ("ratios", "far"), [([1.2], False), ([99], True), ([1.2] * 6, True), ([1.06] * 6, False)]
)
def test_an_undecided_case_never_fails_and_one_far_worse_gets_more_rounds(ratios, far):
    pairs = measured((1, ratio) for ratio in ratios)
    result = verdict.of_case(TIMED, pairs, None, None, RULE)
    assert (result.verdict, result.suspect, result.regression) == ("inconclusive", True, False)
    assert verdict.looks_far_worse(verdict.find(TIMED, pairs, RULE), RULE) == far


def test_a_great_speed_up_is_not_laid_to_a_few_slow_calls():
    found = procedure.judge([Round(-5.4, -5.1, True)] * 20, RULE)
    assert (found.outcome, found.of_total) == ("down", False)


def test_a_quarter_does_not_pass_the_screen():
    chance = random.Random(9)

    def passes(slowdown):
        logs = [math.log1p(slowdown) + chance.gauss(0, 0.05) for _ in range(2)]
        return verdict.passes_screen(TIMED, rounds(logs), RULE)

    assert not any(passes(0.25) for _ in range(5000))
    assert sum(passes(0) for _ in range(100)) > 80
    assert sum(passes(-0.2) for _ in range(100)) < 3


LOGS = st.lists(st.floats(-1, 1), min_size=1, max_size=40)


@given(LOGS)
def test_swapping_the_sides_mirrors_the_finding(logs):
    one = procedure.judge(rounds(logs), RULE)
    other = procedure.judge(rounds(-log for log in logs), RULE, worse=-1)
    assert one.ratio == pytest.approx(1 / other.ratio)
    assert one.outcome == {"up": "down", "down": "up"}.get(other.outcome, other.outcome)


@given(LOGS)
def test_same_means_an_interval_within_the_threshold(logs):
    finding = procedure.judge(rounds(log / 20 for log in logs), RULE)
    within = (
        finding.interval and finding.interval[0] >= 1 / 1.0501 and finding.interval[1] <= 1.0501
    )
    assert within or finding.outcome != "same"


@given(st.lists(st.floats(-0.1, 1), min_size=14, max_size=40))
def test_no_interval_that_spans_one_stands_beside_a_change(logs):
    finding = procedure.judge(rounds(logs), Rule())
    assert finding.outcome != "up" or finding.interval[0] > 1


def test_the_quantiles_agree_with_scipy():
    for degrees, alpha in ((1, 0.003), (4, 0.05), (399, 0.05)):
        assert quantiles.student(degrees, alpha) == pytest.approx(stats.t.isf(alpha / 2, degrees))
    for hits, total in ((0, 2000), (3, 5), (1944, 2000), (7, 7)):
        exact = stats.binomtest(hits, total).proportion_ci()
        assert quantiles.proportion(hits, total) == pytest.approx(tuple(exact))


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
    result = until_settled(COUNTER, lambda: (0, 64), RULE)
    assert (result.verdict, result.ratio, result.regression) == ("larger", None, True)


def test_resampling_counts_a_lasting_bias_against_the_rule():
    fair, biased = rounds([-0.004, 0.0, 0.004]), rounds([0.036, 0.04, 0.044])
    assert [rate.hits for rate in rates.false_alarms([fair], RULE, 50)] == [0, 0]
    assert rates.false_alarms([fair, biased], RULE, 50)[0].hits >= 45
    assert rates.detections([fair], RULE, 0.05, 50).hits == 50


def test_rank_calls_a_tie_a_tie_and_only_that():
    chance = random.Random(6)
    truth = {"base": 10.0, "one": 1.0, "twin": 1.0}

    def draw():
        return [
            {variant: time * chance.lognormvariate(0, 0.015) for variant, time in truth.items()}
        ]

    def placed():
        drawn = [draw()]
        assert set(standings.standings(drawn, list(truth)).values()) == {"undecided"}
        while standings.unsettled(drawn, list(truth), list(truth)):
            drawn.append(draw())
        return standings.standings(drawn, list(truth))

    found = [placed() for _ in range(60)]
    assert found.count({"base": "slower", "one": "tie", "twin": "tie"}) >= 57
    clear = [[{"slow": 2.0, "quick": 1.0}]] * standings.ROUNDS_TO_DECIDE
    assert standings.standings(clear, ["slow", "quick"]) == {"slow": "slower", "quick": "fastest"}


def test_a_late_failure_on_the_base_does_not_excuse_a_regression():
    result = verdict.of_case(
        TIMED, measured([(1, 2)] * 3), Stopped("failed", "timed out"), None, RULE
    )
    assert (result.regression, "timed out" in result.reason) == (True, True)
