"""Steps in a history, and ratios chained across anchors."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchpace.cases import Case
from torchpace.decide import anchors, history, steps


def places(logs, least=0.03, error=0.008):
    return [step.at for step in steps.find(np.asarray(logs, float), least, error)]


def test_a_five_per_cent_step_is_placed_and_noise_is_not():
    chance = np.random.default_rng(0)
    exact = false = 0
    for _ in range(300):
        noise, at = chance.normal(0, 0.008, 20), int(chance.integers(2, 19))
        false += bool(places(noise))
        exact += places(noise + math.log(1.05) * (np.arange(20) >= at)) == [at]
    assert false <= 3
    assert exact >= 285


def test_one_disturbed_commit_is_no_step_but_a_mended_regression_is_two():
    logs = np.random.default_rng(1).normal(0, 0.008, 3000)
    logs[500] += 0.4
    logs[1500:1506] += 0.08
    assert places(logs) == [1500, 1506]


def test_raw_times_step_only_when_the_step_stands_out():
    noise = np.random.default_rng(2).normal(0, 0.2, 200)
    assert places(noise, 0.1, None) == []
    assert places(noise + 1.5 * (np.arange(200) >= 120), 0.1, None) == [120]
    assert places([0, 1], 0.1, None) == []


@given(st.lists(st.sampled_from([10, 11, 40]), min_size=2, max_size=30))
def test_every_change_of_an_exact_count_is_a_step(counts):
    expected = [i for i in range(1, len(counts)) if counts[i] != counts[i - 1]]
    assert places(np.log(counts), 0.02, 0.0) == expected


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=20), st.data())
def test_moving_the_anchor_keeps_the_series_continuous(truth, data):
    moved = data.draw(st.integers(1, len(truth) - 2))
    against = {commit: 0 if commit <= moved else moved for commit in range(1, len(truth))}
    links = [anchors.Link(c, a, truth[c] - truth[a], 0.01) for c, a in against.items()]
    levels = anchors.levels(data.draw(st.permutations(links)))
    assert [levels[c].log_ratio for c in range(len(truth))] == pytest.approx(
        [t - truth[0] for t in truth], abs=1e-9
    )


def test_anchors_that_nothing_links_stay_apart():
    levels = anchors.levels([anchors.Link(1, 0, 0.1, 0), anchors.Link(3, 2, 0.1, 0)])
    assert [levels[commit].root for commit in range(4)] == [0, 0, 2, 2]


def test_raw_steps_show_where_anchoring_has_stopped():
    raw = np.tile(np.where(np.arange(24) < 15, 1.0, 3.0), (3, 1))
    roots = np.where(np.arange(24) < 3, 0, -1)
    case = Case("m.time_x", (), {"type": "time", "unit": "seconds"})
    marks = {"version": {}, "hardware": {}}
    series = history.Series(case, np.ones(24, np.int8), raw, np.ones((3, 24)), roots, marks, None)
    assert [(change.at, change.paired) for change in history.changes(series)] == [(15, False)]
