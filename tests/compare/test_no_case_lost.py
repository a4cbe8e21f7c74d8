"""No case leaves a comparison in silence."""

import pytest

from scratch import counter
from torchpace import cases


def verdicts(found):
    return {name: case["verdict"] for name, case in found.items()}


def test_a_case_is_the_same_case_however_its_parameters_print(project):
    suite = """
        import functools, os, lib
        def track_n(value): return lib.N
        track_n.better = "lower"
        track_n.params = [functools.partial(lambda: 1), {object()}, os.getpid(), lib.__file__]
    """
    project.commit("Odd", {**counter(100), "benchmarks/suite.py": suite})
    project.write({"lib.py": "N = 200"})
    data, found = project.compare(status=1)
    assert list(verdicts(found).values()) == ["larger"] * 4
    assert "paired by position" in data["notes"][0]
    project.torchpace("run")
    rows = project.stored()
    assert [row["status"] for row in rows.values()] == ["ok"] * 4
    assert not any("0x" in label for label in rows)
    assert f"track_n({project.path}/lib.py)" in rows.keys() & found.keys()


def test_cases_that_print_alike_keep_their_own_verdicts(project):
    suite = """
        import lib
        def track_n(value): return lib.N if value is None else 100
        track_n.better, track_n.params = "lower", [None, "None"]
    """
    project.commit("Alike", {**counter(100), "benchmarks/suite.py": suite})
    project.write({"lib.py": "N = 200", "benchmarks/suite.py": suite + "    UNUSED = 1"})
    found = project.compare("--base-suite", status=1)[1]
    assert verdicts(found) == {"track_n(None)": "larger", "track_n('None')": "same"}
    axes = [["'a, b'", "'a'"], ["'c'", "'b, c'"]]
    assert len({case.label for case in cases.expand([{"name": "n", "params": axes}])}) == 4


@pytest.mark.slow
def test_the_bases_benchmarks_judge_what_a_change_breaks_deletes_or_edits(project):
    module = "import lib\nbetter = 'lower'\ndef track_{}(): return {}\n".format
    names = "broken", "deleted", "edited"
    project.commit(
        "Suite",
        {
            **counter(100),
            **{f"benchmarks/{name}.py": module(name, "lib.N") for name in names},
            "benchmarks/steady.py": module("steady", "1"),
            "benchmarks/skipped.py": module("skipped", "lib.OLD"),
            "lib.py": "N, OLD = 100, 1",
        },
    )
    for name in ("deleted", "steady"):
        (project.path / f"benchmarks/{name}.py").unlink()
    project.write(
        {
            "lib.py": "N, NEW = 200, 1",
            "benchmarks/broken.py": "from lib import NEW\n" + module("broken", "lib.N"),
            "benchmarks/edited.py": module("edited", "1"),
            "benchmarks/skipped.py": module("skipped", "float('nan')"),
        }
    )
    data, found = project.compare(status=1)
    assert verdicts(found) == {
        **{f"track_{name}": "larger" for name in (*names, "n")},
        "track_steady": "removed",
        "track_skipped": "removed",
    }
    assert "edits the benchmarks" in data["notes"][0]


def test_what_only_one_side_can_run_leads_the_report_and_can_be_made_to_fail(project):
    suite = """
        import lib
        better = "lower"
        def track_nan(): return lib.N
        def track_other(): return 1
    """
    project.commit("Suite", {**counter(100), "benchmarks/suite.py": suite})
    project.write({"lib.py": "N = float('nan')"})
    report = project.torchpace("compare").stdout
    assert report.startswith("Passes, with 1 case not compared")
    assert "returned NaN" in report
    failed = project.torchpace("compare", "--fail-on", "inconclusive,removed", status=1).stdout
    assert failed.startswith("Fails: 1 removed")


def test_sides_that_clash_are_measured_one_after_the_other(project, tmp_path):
    suite = f"""
        import fcntl, pathlib, lib
        better = "lower"
        class Lock:
            def setup(self):
                self.lock = open({str(tmp_path / "lock")!r}, "a")
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            def track_n(self): return lib.N
        class File:
            path = pathlib.Path({str(tmp_path / "file")!r})
            def setup(self): self.path.write_text(str(lib.N))
            def track_n(self): return int(self.path.read_text() or 0)
        class Cache:
            path = pathlib.Path({str(tmp_path / "cache")!r})
            def setup_cache(self): self.path.write_text(str(lib.N))
            def track_n(self): return int(self.path.read_text())
    """
    project.commit("Suite", {**counter(100), "benchmarks/suite.py": suite})
    project.write({"lib.py": "N = 200"})
    data, found = project.compare(status=1)
    assert [case["ratio"] for case in found.values()] == [2, 2, 2]
    assert ["one after the other" in note for note in data["notes"]] == [True] * 3


@pytest.mark.slow
def test_sides_that_clash_when_they_are_imported_are_too(project, tmp_path):
    lock = f"import fcntl\nlock = open({str(tmp_path / 'lock')!r}, 'a')\n"
    lock += "fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    project.commit("Suite", {**counter(0), "lib.py": lock + "N = 100"})
    project.write({"lib.py": lock + "N = 200"})
    data, found = project.compare(status=1)
    assert (found["track_n"]["ratio"], "one after the other" in data["notes"][0]) == (2, True)


def test_a_head_that_fails_now_and_then_is_broken_and_no_clash(project, tmp_path):
    lib = f"""
        def count():
            with open({str(tmp_path / "runs")!r}, "a") as runs:
                runs.write(".")
                assert runs.tell() % 5 != 1, "unlucky"
            return 100
    """
    suite = "import lib\ndef track_n(): return lib.count()"
    project.commit("Suite", {"lib.py": "def count(): return 100", "benchmarks/suite.py": suite})
    project.write({"lib.py": lib})
    assert "unlucky" in project.compare(status=3)[1]["track_n"]["reason"]
