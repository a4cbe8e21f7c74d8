"""`regressions --confirm`: each new step is measured in pairs and bisected, once."""

import pytest

import torchpace
from scratch import counter


@pytest.fixture
def api(project):
    return torchpace.Project(project.path)


@pytest.mark.slow
def test_two_commits_that_share_a_step_are_two_regressions(project, api):
    start = project.commit("Count", counter(100))
    first = project.commit("Accepted\n\nPerf-Accept: track_n", counter(150))
    second = project.commit("Not accepted", counter(180))
    end = project.commit("Docs", {"README": "1"})
    api.run(start), api.run(end)
    result = api.regressions()
    assert [(one.commits, one.state) for one in result.regressions] == [(3, "open")]
    assert "until --confirm shows" in result.idle_acceptances[0]

    result = api.regressions(confirm=True, budget=0)
    assert (result.checks, result.waiting) == (0, 1)
    assert "budget ended" in result.notes[0]
    result = api.regressions(confirm=True)
    assert [(one.commit, one.state, one.ratio, one.formerly) for one in result.regressions] == [
        (second, "open", 1.2, [end[:8]]),
        (first, "accepted", 1.5, [end[:8]]),
    ]
    assert api.regressions(confirm=True, force=True).checks == 0


def test_a_step_that_the_machine_caused_is_dismissed_and_only_that_machine_can_say(
    project, api, monkeypatch
):
    suite = "import os\ndef track_n(): return int(os.environ['LOAD'])\ntrack_n.better = 'lower'"
    for load in ("100", "200"):
        monkeypatch.setenv("LOAD", load)
        project.commit("Edit", {"benchmarks/suite.py": suite, "lib.py": f"N = {load}"})
        api.run()
    with monkeypatch.context() as patch:
        patch.setenv("TORCHPACE_MACHINE", "laptop")
        result = api.regressions(confirm=True)
    assert (result.exit_status, result.waiting) == (1, 1)
    assert "can only be confirmed there" in result.notes[0]
    result = api.regressions(confirm=True)
    assert ([one.state for one in result.regressions], result.exit_status) == (["dismissed"], 0)


def test_a_step_that_cannot_be_measured_stays_open(project, api):
    for value in (100, 200):
        project.commit("Count", counter(value))
        api.run()
    project.write({"benchmarks/suite.py": "def track_n(): 1 / 0"})
    (one,) = api.regressions(confirm=True).open
    assert one.confirmation == "unmeasurable"
    assert "ZeroDivisionError" in one.cases[0].remark
