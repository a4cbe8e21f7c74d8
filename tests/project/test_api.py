"""`torchpace.Project`, called from another folder."""

import json
import os
import re
from pathlib import Path

import pytest

import torchpace
from scratch import ROOT, costs


@pytest.fixture
def api(project, tmp_path, monkeypatch, capfd):
    """Also holds every test to printing nothing and to leaving the process as it was."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield torchpace.Project(project.path.name)
    assert (Path.cwd(), capfd.readouterr()) == (tmp_path, ("", ""))
    assert {name for name, _ in os.environ.items() - before.items()} <= {"PYTEST_CURRENT_TEST"}


def test_a_regression_is_a_result_with_the_fields_of_the_json(api, project):
    project.configure(zebra=1)
    project.write(costs(a=2, b=2))
    seen = []
    result = api.compare(param={"kind": "a"}, floor="10%", json="out/a.json", progress=seen.append)
    (case,) = result.cases
    assert (case.verdict, case.params, case.regression) == ("slower", {"kind": "a"}, True)
    assert (result.exit_status, result.rule.floor) == (1, 0.1)
    written = json.loads(Path("out/a.json").read_text())
    assert written["cases"][0]["ratio"] == case.ratio == pytest.approx(2, rel=0.02)
    assert all(hasattr(result, key) for key in written)
    assert "zebra" in result.notes[0]
    assert torchpace.Progress("round 2", 0, 1, "suite.Work.time_it(a)") in seen


@pytest.mark.slow
def test_the_manuals_script_runs(api, project, monkeypatch, tmp_path, capfd):
    project.git("tag", "v1.0")
    project.commit("Slower", costs(a=2))
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```python\n(.*?)```", manual, re.S))
    exec(script.replace('"path/to/library"', repr(project.path.name)), {})
    printed = capfd.readouterr().out
    assert re.search(r"time_it\(a\) slower 2.0", printed)
    assert project.git("rev-parse", "HEAD") in printed
    assert (project.path / "html/index.html").is_file()


def test_the_configs_paths_start_at_its_folder(api, project):
    suite = "import os\ndef track_n(): return len(os.environ['ASV_CONF_DIR'])"
    project.configure(plugins=[".own_plugin"], results_dir="../kept")
    project.commit("Plugin", {"own_plugin.py": "", "benchmarks/suite.py": suite})
    summary = api.run()
    assert summary.folder == str(project.path.parent / "kept")
    assert summary.results[0].rows[0].value == len(str(project.path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "zebra"}, "unknown ref zebra"),
        ({"threshold": 0.5}, "ambiguous"),
        ({"floor": "lots"}, "--floor takes a percentage"),
        ({"budget": -1}, "at least 0"),
        ({"allocator": "fast"}, "steady or stock"),
        ({"size": "huge"}, "quick or full"),
        ({"accept": "("}, "no regular expression"),
        ({"base": ["a"]}, "base takes one text"),
        ({"budget": "soon"}, "takes a number"),
        ({"bench": [3]}, "a list of texts"),
        ({"param": "kind"}, "NAME=VALUE"),
        ({"param": "kind=c"}, "kind has no value c"),
        ({"pytest_args": "-k 'a"}, "no closing quotation"),
        ({"json": "."}, "is a folder"),
        ({"param": {"knid": "a"}}, "no case has a parameter knid. Nearest: kind"),
        ({"param": {"kind": ["a", "c"]}}, "kind has no value c. It has: a, b"),
    ],
)
def test_wrong_usage_raises(api, options, message):
    with pytest.raises(torchpace.UsageError, match=message):
        api.compare(**options)


def test_an_unknown_keyword_is_refused(api):
    with pytest.raises(TypeError, match="treshold"):
        api.compare(treshold=0.1)
