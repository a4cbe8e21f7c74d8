"""`torchpace rank`, on classes that torchpace knows nothing of."""

import csv
import io
import json
import shutil

import pytest

import torchpace
from scratch import Scratch, strict_json
from torchpace import cases
from torchpace.cases import Selection
from torchpace.project import outputs
from torchpace.ranking import ranking_tables, suite_flags, variants
from torchpace.records import Ranking, RankLayout
from torchpace.store import rankings

PLAIN = """
    import clock
    class Sort:
        param_names = ["n", "variant"]
        params = [[1], ["merge", "quick", "bubble", "gpu"]]
        warmup_time, number, repeat = 0, 1, 1
        timer = staticmethod(clock.read)
        def setup(self, n, variant):
            if variant == "gpu":
                raise NotImplementedError("no GPU")
        def time_sort(self, n, variant):
            clock.spend({"merge": 2, "quick": 1, "bubble": 8}[variant] / 1000)
"""
DECLARING = """
    import json, os, clock
    SCALE = json.loads(os.environ.get("TORCHPACE_ONE_OFF", "{}")).get("scale", 1)
    if not isinstance(SCALE, int):
        raise ValueError("scale takes a whole number")
    class Scan:
        param_names = ["variant", "threads", "rows"]
        params = [["new", "old", "copy"], [1, 2], [10, 1000]]
        warmup_time, number, repeat = 0, 1, 1
        timer = staticmethod(clock.read)
        baseline, lower_bound = "old", "copy"
        rank_params = {"threads": 1}
        rank_settings = ["scale"]
        rank_per = "rows"
        rank_columns = {"<i>kind": "{long}"}
        rank_star = {"long": "a long scan"}
        rank_note = "{rows:.0f} rows on average"
        def setup(self, variant, threads, rows):
            self.rows = rows
        def time_scan(self, variant, threads, rows):
            clock.spend(SCALE * {"old": 4, "new": 2, "copy": 1}[variant] / 1000)
        def facts(self):
            return {"rows": self.rows, "long": self.rows > 100}
"""
# What a program written for the first release reads.
RELEASED_KEYS = {"schema", "name", "size", "settings", "allocator", "build", "hardware", "seconds"}
RELEASED_COLUMNS = (
    "standing seconds speedup speedup_low speedup_high peak_bytes mean_seconds margin_seconds"
    " rounds reason"
)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("rank") / "my café project")
    project.commit("Add", {"benchmarks/sorting.py": PLAIN, "benchmarks/scanning.py": DECLARING})
    return project


@pytest.fixture(scope="module")
def stored(suite):
    """The plain class, ranked to the end and stored."""
    return torchpace.Project(suite.path).rank("sorting", store=True)


def test_a_plain_class_is_ranked_and_said_to_be_unchecked(stored):
    rows = {row.variant: row for row in stored.rows}
    assert {variant: row.standing for variant, row in rows.items()} == {
        "merge": "slower", "quick": "fastest", "bubble": "slower", "gpu": "skipped",
    }  # fmt: skip
    assert rows["quick"].speedup == pytest.approx(2, rel=0.01)
    assert rows["quick"].interval[0] < rows["quick"].speedup < rows["quick"].interval[1]
    assert [row.checked for row in stored.rows] == [False, False, False, None]
    for words in ("quick is fastest", "quick size", "1 skipped: no GPU", "not checked for sorting"):
        assert words in str(stored)


def test_the_released_keys_and_columns_stay(stored):
    assert strict_json(stored.to_json()).keys() >= RELEASED_KEYS
    columns = next(csv.reader(io.StringIO(outputs.text(stored, "csv"))))
    assert columns[:14] == ["run", "workload", "variant", "n", *RELEASED_COLUMNS.split()]


def test_a_class_gets_the_tables_and_settings_that_it_declares(suite, tmp_path):
    files = "--json", tmp_path / "r.json", "--html", tmp_path / "r.html"
    suite.write({"lib.py": "# An edit."})
    done = suite.torchpace("rank", "scanning", "--set", "scale=10", "--repeats", 2, *files)
    suite.git("checkout", "lib.py")
    result = Ranking.model_validate_json((tmp_path / "r.json").read_text())
    assert {(r.variant, r.params["threads"]) for r in result.rows if r.baseline} == {("old", 1)}
    assert {row.variant for row in result.rows if row.standing == "lower bound"} == {"copy"}
    assert result.rows[0].seconds == pytest.approx(0.04, rel=0.02)
    for words in ("old's worst 2", "ns/row", "<i>kind", "* a long scan", "505 rows on average"):
        assert words in done.stdout
    page = (tmp_path / "r.html").read_text()
    assert 'data-plot="costs"' in page
    assert "<i>kind" not in page
    assert f"demo, working tree, {result.date}" in page
    assert page.index("were not checked") < page.index("<svg")


def test_the_suites_parameters_and_settings_are_flags_on_either_side_of_the_workload(suite):
    flags = "--threads", 2, "--scale=10", "scanning", "--rows", "10,1000", "--param", "variant=new"
    done = suite.torchpace("rank", *flags, "--n", 1, "--budget", 0, "--format", "json")
    result = strict_json(done.stdout)
    assert [(row["variant"], row["params"]) for row in result["rows"]] == [
        (variant, {"threads": 2, "rows": rows}) for rows in (10, 1000) for variant in ("old", "new")
    ]
    assert result["settings"] == {"scale": 10}
    assert result["rows"][0]["seconds"] == pytest.approx(0.04, rel=0.02)
    assert "--n does nothing" in done.stderr


def test_they_are_keywords_too_and_another_classs_setting_is_noted(suite):
    project = torchpace.Project(suite.path)
    result = project.rank("sorting", variant=["quick"], scale=2, rows=None, budget=0)
    assert [row.variant for row in result.rows] == ["merge", "quick"]
    assert result.notes == [
        "--scale may do nothing: no selected class lists scale in its rank_settings"
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--repeat 3", "Nearest: --repeats"),
        ("--thread=2 scanning", "Nearest: --threads"),
        ("--stor scanning", "Nearest: --store"),
        ("scanning --stor", "Nearest: --store"),
        ("--threads -b scan", "needs a value"),
        ("--name --scale --threads=", "--threads takes values with commas"),
        ("sorting --scale x", "with --scale x: ValueError: scale takes a whole number"),
        ("--tests tests", "No such option"),
    ],
)
def test_a_wrong_flag_is_a_usage_error(suite, arguments, words):
    assert words in suite.torchpace("rank", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"set": {"scael": 2}}, "Nearest: scale"),
        ({"scael": 2}, "Nearest: --scale"),
        ({"threads": 3}, "It has: 1, 2, or all"),
        ({"scale": [1, 2]}, "--scale takes a number, a text"),
        ({"scale": 1, "set": {"scale": 2}}, "set twice"),
        ({"scale": 1, "store": True}, "cannot set scale"),
    ],
)
def test_wrong_usage_says_what_to_give(suite, options, words):
    with pytest.raises(torchpace.UsageError, match=words):
        torchpace.Project(suite.path).rank("scanning", **options)


def cases_of(axes, name="metrics.Metrics.time_run", **declared):
    values = [list(map(repr, axis)) for axis in axes.values()]
    benchmark = {"name": name, "type": "time", "param_names": list(axes), "params": values}
    return cases.expand([benchmark | declared])


def chosen(axes, param=None, **declared):
    """The groups of a benchmark with these axes, and the notes."""
    notes = []
    selection = Selection(params=param or {})
    return variants.choose(cases_of(axes, **declared), selection, notes.append), notes


def test_a_flag_means_what_the_named_workload_declares():
    suite = cases_of({"batch size": [1, 2], "shape": [(2, 3)], "code": ["1e3"]}, "a.A.time_it")
    suite += cases_of({"variant": "xy"}, "b.B.time_it", rank_settings=["batch_size"])
    in_a = suite_flags.resolve(["batch-size=1,2", "shape=(2, 3)", "code=1e3"], suite, "a")
    assert in_a.params == {"batch size": ["1", "2"], "shape": ["(2, 3)"], "code": ["1e3"]}
    assert in_a.settings == {}
    in_b = suite_flags.resolve(["batch-size=8"], suite, "b")
    assert (in_b.params, in_b.settings) == ({}, {"batch_size": 8})


def test_a_default_may_follow_another_parameter():
    axes = {"metric": "ab", "device": ["cpu", "cuda"], "metric_device": ["cpu", "cuda"]}
    declared = {"race": False, "rank_params": {"device": "cpu", "metric_device": "device"}}

    def devices(**keywords):
        params = suite_flags.resolve(keywords, cases_of(axes), None).params
        return [tuple(group.params.values()) for group in chosen(axes, params, **declared)[0]]

    assert devices() == [("cpu", "cpu")]
    assert devices(device="cuda") == [("cuda", "cuda")]
    assert devices(device="cuda", metric_device="cpu") == [("cuda", "cpu")]
    assert len(devices(device="all")) == len(devices(device="cpu,cuda")) == 4
    # A class that declares nothing is not narrowed, whatever its names.
    groups, (note,) = chosen(axes)
    assert len(groups) == 4
    assert "its values of metric are ranked" in note


def test_words_are_ranked_before_numbers_which_stay_out_of_the_headline(stored):
    def layout(axes, **declared):
        found = chosen(axes, **declared)[0][0].layout
        return found.axis, found.maybe_sizes

    assert layout({"n": [1, 100], "shape": [(2, 3), (4, 5)], "how": "ab"}) == ("how", False)
    assert layout({"n": [1, 100]}) == ("n", True)
    assert layout({"block": [8, 16], "how": "ab"}, baseline="8") == ("block", False)
    others = [row.model_copy(update={"benchmark": "b", "workload": "sized"}) for row in stored.rows]
    both = stored.model_copy(update={"rows": stored.rows + others})
    assert ranking_tables.headline(both).endswith("quick is fastest; sized: quick is fastest")
    both.layouts = {"b": RankLayout(axis="n", maybe_sizes=True)}
    assert ranking_tables.headline(both) == "Result: sorting: quick is fastest"
    assert "may be sizes" in str(both)


def test_a_wrong_declaration_is_named():
    axes = {"variant": "ab"}
    assert "Nearest: rank_table" in chosen(axes, rank_tabel="listed")[1][0]
    assert "has no variant c" in chosen(axes, baseline="c")[1][0]
    assert "has no parameter n" in chosen(axes, rank_params={"n": 1})[1][0]
    with pytest.raises(torchpace.UsageError, match="rank_table cannot be 'wide'"):
        chosen(axes, rank_table="wide")


def test_a_stored_ranking_survives_the_results_branch_and_a_merge(suite, stored, tmp_path):
    suite.git("init", "--bare", tmp_path / "remote")
    suite.git("remote", "add", "origin", tmp_path / "remote")
    suite.torchpace("ci", "push")
    other = Scratch.create(tmp_path / "other")
    other.git("remote", "add", "origin", tmp_path / "remote")
    other.torchpace("ci", "pull")
    shutil.move(other.results, tmp_path / "shard")
    other.torchpace("merge", tmp_path / "shard")
    (found,) = rankings.latest(other.results, pytest.fail)
    assert (found.machine, found.commit) == ("box", suite.git("rev-parse", "HEAD"))
    assert found.ranking.rows == stored.rows
    assert json.loads(rankings.paths(other.results)[0].read_text())["schema"] == 1


def test_the_newest_commits_readable_ranking_is_the_one_shown(suite, stored, tmp_path):
    (first,) = rankings.latest(suite.results, pytest.fail)
    for commit, date, moment in (("a", 5, 30), ("b", 10, 20), ("c", 11, 10)):
        changes = {"commit": commit * 40, "commit_date": date, "measured_at": moment}
        rankings.save(tmp_path, first.model_copy(update=changes))
    newest = rankings.paths(tmp_path)[-1]
    newest.write_text(newest.read_text().replace('"schema":1', '"schema":2', 1))
    notes = []
    assert [found.commit[0] for found in rankings.latest(tmp_path, notes.append)] == ["b"]
    assert newest.name in notes[0]


def test_raw_times_say_that_they_cannot_rank(suite):
    done = suite.torchpace("run", "--quick", "-b", "sorting.*(merge|quick)")
    assert "time, unpaired" in done.stdout
    assert done.stdout.count("For that: torchpace rank sorting") == 1
