"""Sharding and merging, as properties."""

import copy
import itertools
import math

from asv.results import Results
from hypothesis import given
from hypothesis import strategies as st

from torchpace import cases
from torchpace.asvlib.results import ResultFile, Row, is_value, timed_cell
from torchpace.store.merging import Stored, absorb
from torchpace.store.sidecar import Sidecar

AXIS = ["'a'", "'b'", "'c'"]
CELLS = st.dictionaries(
    st.sampled_from(AXIS), st.one_of(st.none(), st.just(math.nan), st.floats(1, 9)), min_size=1
)


def stored(values=None, at=0, version="1"):
    result = ResultFile("0" * 40, "env", 0, {"machine": "box"}, "3", {})
    if values:
        cells = {(name,): {"result": value} for name, value in values.items()}
        result.rows["m.time_x"] = Row([list(values)], version, cells, at)
    return Stored(result, Sidecar(commit="0" * 40))


def good(one):
    cells = one.result.rows["m.time_x"].cells
    return {key[0]: cell["result"] for key, cell in cells.items() if is_value(cell)}


@given(st.lists(CELLS, min_size=1, max_size=4))
def test_each_case_keeps_its_newest_good_value(runs):
    merged, expected = stored(), {}
    for at, values in enumerate(runs):
        absorb(merged, stored(values, at))
        expected |= {name: v for name, v in values.items() if v is not None and v == v}
    assert good(merged) == expected
    before = merged.result.to_json()
    absorb(merged, copy.deepcopy(merged))
    assert merged.result.to_json() == before


@given(st.permutations(range(3)))
def test_shards_join_in_any_order(order):
    merged = stored()
    for count, number in enumerate(order, 1):
        shard = stored(
            {name: 1.0 + number if i == number else math.nan for i, name in enumerate(AXIS)}, number
        )
        shard.sidecar.shards = [f"{number + 1}/3"]
        absorb(merged, shard)
        assert merged.sidecar.finished == (count == 3)
    assert good(merged) == {"'a'": 1, "'b'": 2, "'c'": 3}


def test_shards_of_another_count_or_selection_neither_finish_nor_hinder():
    sidecar = Sidecar(commit="0" * 40)
    sidecar.finish("", ["1/3"])
    sidecar.finish("knn", ["2/3", "3/3"])
    assert (sidecar.has_finished("knn"), sidecar.missing_shards()) == (False, {"1/3", "2/3", "3/3"})
    sidecar.finish("", ["1/2", "2/2"])
    assert (sidecar.finished, sidecar.missing_shards()) == (True, set())


@given(st.permutations([("1", 1, 5.0), ("2", 2, 7.0)]))
def test_the_newer_version_wins_and_the_older_is_kept(runs):
    merged = stored()
    for version, at, value in runs:
        absorb(merged, stored({"'a'": value}, at, version))
    assert good(merged) == {"'a'": 7.0}
    assert merged.sidecar.superseded[0]["cases"] == {"m.time_x('a')": {"result": 5.0}}


def test_stock_asv_and_torchpace_read_each_others_files(tmp_path):
    ours = stored({"'a'": None, "'b'": math.nan, "'c'": 0}).result
    ours.rows["m.time_x"].cells[("'c'",)] = timed_cell([1.0, 2.0, 3.0] * 4, 1)
    path = tmp_path / ours.place
    path.parent.mkdir()
    path.write_text(ours.to_json())
    theirs = Results.load(str(path))
    assert str(theirs.get_result_value("m.time_x", [AXIS])) == "[None, nan, 2.0]"
    assert theirs.get_result_stats("m.time_x", [AXIS])[2]["repeat"] == 12
    theirs.save(str(tmp_path))
    assert ResultFile.load(path).to_json() == ours.to_json()


@given(st.integers(1, 9), st.integers(1, 12))
def test_shards_are_even_in_each_device_and_cover_every_case(total, variants):
    benchmark = {
        "name": "m.time_x",
        "type": "time",
        "params": [list(map(str, range(variants))), ["cpu", "cuda"]],
    }
    every = cases.expand([benchmark])
    shards = [cases.Shard(number + 1, total).take(every) for number in range(total)]
    assert sorted(case.key for case in itertools.chain(*shards)) == sorted(
        case.key for case in every
    )
    on_cpu = [sum("cpu" in case.values for case in shard) for shard in shards]
    assert max(on_cpu) - min(on_cpu) <= 1
    assert set(shards[0]) == set(cases.Shard(1, total).take(every[::-1]))
