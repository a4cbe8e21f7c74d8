"""Steps in a history, and ratios chained across anchors."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchpace.cases import Case
from torchpace.timeline import anchors, steps
from torchpace.timeline.anchors import AnchorChain
from torchpace.timeline.series import Series
from torchpace.timeline.series_changes import changes_of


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


def chain(links):
    return AnchorChain(np.reshape(links, (-1, 4)).astype(float))


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=20), st.data())
def test_moving_the_anchor_keeps_the_series_continuous(truth, data):
    moved = data.draw(st.integers(1, len(truth) - 2))
    against = {commit: 0 if commit <= moved else moved for commit in range(1, len(truth))}
    links = [anchors.Link(c, a, truth[c] - truth[a], 0.01) for c, a in against.items()]
    levels = chain(data.draw(st.permutations(links))).levels
    assert [levels[c].log_ratio for c in range(len(truth))] == pytest.approx(
        [t - truth[0] for t in truth], abs=1e-9
    )


@given(
    st.lists(st.tuples(*[st.integers(0, 9)] * 2), max_size=12),
    st.lists(st.floats(-1, 1), min_size=10, max_size=10),
)
def test_any_links_give_each_commit_its_level_over_its_root(pairs, truth):
    found = chain([(c, a, truth[c] - truth[a], 0.01) for c, a in pairs]).levels
    assert set(found) == {commit for pair in pairs for commit in pair}
    for commit, level in found.items():
        assert level.log_ratio == pytest.approx(truth[commit] - truth[level.root], abs=1e-9)
    order = list(found)
    assert all(order.index(found[commit].anchor) <= order.index(commit) for commit in order)


def test_anchors_that_nothing_links_stay_apart():
    levels = chain([anchors.Link(1, 0, 0.1, 0), anchors.Link(3, 2, 0.1, 0)]).levels
    assert [levels[commit].root for commit in range(4)] == [0, 0, 2, 2]


def anchored_changes(truth, against, chance, link_error=0.007):
    """Where steps are found, when each commit is measured in five rounds against its anchor."""
    links = []
    for commit, anchor in against.items():
        error = link_error if commit in against.values() else 0.007
        rounds = chance.normal(truth[commit] - truth[anchor], error * math.sqrt(5), 5)
        margin = 2.776 * rounds.std(ddof=1) / math.sqrt(5)
        links.append(anchors.Link(commit, anchor, rounds.mean(), margin))
    levels = chain(links).levels
    values = np.exp([levels[commit].log_ratio for commit in range(len(truth))])
    series = series_of(values, paired=True)
    return [
        change.at for change in changes_of(series, AnchorChain(np.array(links))) if change.paired
    ]


def series_of(values, paired=False, origins=None):
    rows, count = np.tile(np.asarray(values, float), (3, 1)), len(values)
    case = Case("m.time_x", (), {"type": "time", "unit": "seconds"})
    marks, roots = {"version": {}, "hardware": {}}, np.full(count, 0 if paired else -1)
    status = np.ones(count, np.int8)
    return Series(case, status, rows, rows, roots, marks, None, {}, [], origins)


MOVED = {commit: 0 if commit <= 20 else 20 for commit in range(1, 40)}


@pytest.mark.parametrize(
    ("against", "link_error"),
    [(MOVED, 0.007), (MOVED, 0.02), ({commit: commit - 1 for commit in range(1, 40)}, 0.007)],
    ids=["once", "with a noisy link", "at every commit"],
)
def test_moving_the_anchor_makes_no_step(against, link_error):
    chance = np.random.default_rng(3)
    found = [anchored_changes(np.zeros(40), against, chance, link_error) for _ in range(200)]
    assert sum(map(bool, found)) <= 3


@pytest.mark.parametrize(("at", "link_error"), [(20, 0.007), (21, 0.007), (10, 0.03), (28, 0.03)])
def test_a_real_step_is_found_where_the_anchor_moves_and_beside_it(at, link_error):
    chance, truth = np.random.default_rng(4), math.log(1.05) * (np.arange(40) >= at)
    found = [anchored_changes(truth, MOVED, chance, link_error) for _ in range(100)]
    assert sum(at in places for places in found) >= 88


def test_an_interval_includes_the_error_of_the_link():
    levels = chain([anchors.Link(1, 0, 0, 0.03), anchors.Link(2, 1, 0, 0.04)]).levels
    assert levels[2].margin == pytest.approx(0.05)


def test_carried_points_are_no_evidence_but_narrow_the_blame():
    measured = np.exp(np.random.default_rng(5).normal(0, 0.2, 30))
    origins = np.repeat(np.arange(0, 150, 5), 5)
    assert changes_of(series_of(np.repeat(measured, 5), origins=origins)) == []
    measured[15:] *= 5
    (change,) = changes_of(series_of(np.repeat(measured, 5), origins=origins))
    assert (change.since, change.at) == (74, 75)


def test_raw_steps_show_where_anchoring_has_stopped():
    raw = np.tile(np.where(np.arange(24) < 15, 1.0, 3.0), (3, 1))
    roots = np.where(np.arange(24) < 3, 0, -1)
    case = Case("m.time_x", (), {"type": "time", "unit": "seconds"})
    marks = {"version": {}, "hardware": {}}
    series = Series(case, np.ones(24, np.int8), raw, np.ones((3, 24)), roots, marks, None, {})
    assert [(change.at, change.paired) for change in changes_of(series)] == [(15, False)]
