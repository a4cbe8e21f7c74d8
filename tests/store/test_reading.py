"""Reading a results folder: journals, damage, and what `report` shows."""

import contextlib
import csv
import io
import json
import math
from pathlib import Path

import pytest
from asv.results import iter_results

from fabricated import RUN, counter, shown, store, stored
from torchpace.basics import files
from torchpace.render import tables
from torchpace.store import journal
from torchpace.store.sidecar import CaseRecord
from torchpace.store.store import Store

N, COMMIT = "m.track_n", "0" * 40


def test_cases_are_added_without_rewriting_and_outlast_a_line_cut_short(tmp_path):
    results, first = Store(tmp_path / "a", print, repair=True), stored(COMMIT, {N: 1})
    results.save(first)
    (path,), place = results.paths(), first.result.place
    written = path.read_bytes()
    outcomes = {"0": ("ok", 5), "1": ("failed", None), "2": ("skipped", math.nan), "3": ("ok", 6)}
    for value, (status, result) in outcomes.items():
        note = CaseRecord(status=status, version="1", run=0, at=2)
        case = {"name": "m.track_p", "values": (value,), "cell": {"result": result}}
        results.append(place, journal.JournalEntry(**case, note=note, run=RUN, duration=0))
        files.append(journal.path(results.folder, place), '\n{"schema": 1, "na')
    assert path.read_bytes() == written

    copy = Store(tmp_path / "b", print)
    copy.merge_from(results)
    results.flush_journals()
    assert not list(tmp_path.rglob("*.journal"))
    for folder in (results.folder, copy.folder):
        (theirs,) = iter_results(str(folder))
        assert str(theirs.get_result_value("m.track_p", [list(outcomes)])) == "[5, None, nan, 6]"
        assert theirs.get_result_value(N, []) == [1]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *((name, "[" * 100_000) for name in ("box/0*", "benchmarks.json", "_torchpace/box/*")),
        ("box/0*", {"date": "today"}),
        ("box/0*", {"env_vars": []}),
        ("box/0*", {"results": {N: [[1], [[1]]]}}),
        ("box/0*", {"results": {N: [None, [list("0123456789")] * 12]}}),
        ("benchmarks.json", {N: 3}),
        ("benchmarks.json", {N: {"params": 3}}),
        ("_torchpace/box/*", {"runs": []}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_of_the_wrong_shape_is_named_and_left_out(tmp_path, pattern, damage):
    said = []
    results = Store(tmp_path, said.append)
    results.save_benchmarks("quick", [counter(N)])
    results.save(stored(COMMIT, {N: 1}))
    (path,) = tmp_path.glob(pattern)
    whole = json.loads(path.read_text())
    path.write_text(damage if isinstance(damage, str) else json.dumps(whole | damage))
    list(results), results.benchmarks()
    assert said[0].startswith(f"left out: {path}")


def test_report_finds_the_newest_values_and_names_environments(project):
    results = store(project, counter(N, pretty_name="Widgets"))
    commit = project.commit("Measured")
    for environment, value in (("alpha", 111), ("omega", 222)):
        results.save(stored(commit, {N: value}, 1, environment))
    results.save(stored(project.commit("Failed"), {N: None}, 2))
    results.save(stored(project.commit("Empty"), {}, 3))
    for form in ("table", "markdown"):
        text = shown(project, form)
        places = [text.index(words) for words in ("alpha", "Widgets", "111", N, "omega", "222")]
        assert places == sorted(places)
    rows = csv.DictReader(io.StringIO(shown(project, "csv")))
    assert [row["environment"] for row in rows] == ["alpha", "omega"]


def test_a_piped_table_is_whole_however_wide():
    words = [f"a_name_that_takes_a_lot_of_room_{number}" for number in range(12)]
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        tables.show([tables.Table("Wide", words[:6], [words[6:]])])
    text = stream.getvalue()
    assert set(words) <= set(text.split())


def test_no_control_byte_reaches_markdown_or_csv():
    words = "a\x1b[31m\x00\x07\x9bb"
    table = tables.Table(words, [words], [[words]], notes=[words])
    for text in (tables.markdown([table]), tables.spreadsheet([{words: words}])):
        assert "".join(text.splitlines()).isprintable()


@pytest.mark.parametrize("write", [files.write, files.append])
def test_a_full_disk_is_reported_with_the_path(write):
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        write(Path("/dev/full"), "text")
