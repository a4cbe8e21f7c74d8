import json

import pytest

from scratch import CONFIG, run
from torchpace.asvlib import config
from torchpace.asvlib.matrix import choose_environments
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options.shared import Common

CLEAN = json.dumps({**CONFIG, "project": "café"}, indent=2, ensure_ascii=False)


def load(tmp_path, content, note=print):
    path = tmp_path / "asv.conf.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.load(path, note)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "// ours\n" + CLEAN.replace("{", "{ /* é */", 1),
        CLEAN[:-2] + ",\n}",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert vars(load(tmp_path, text)) == vars(load(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace('"café",', '"café"'), r"asv.conf.json line 4: .*comma"),
        (CLEAN.replace("build_command", "build_comand"), 'line 6: .*Did you mean "build_command"'),
        (json.dumps({**CONFIG, "branches": "main"}), 'line 1: "branches": .*list'),
        (json.dumps({**CONFIG, "regressions_thresholds": {"(": 0.1}}), "regular expression"),
        (json.dumps({**CONFIG, "threads": 0}), '"threads": .*equal to 1'),
        ('{"version": 1}', '"repo": field required'),
        ("[]", "expected an object"),
        ("", "is empty"),
        ("[" * 5000, "nested too deeply"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (" " * 200_000, "limit of 128 KiB"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_one_line_with_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(tmp_path, content)
    assert "\n" not in str(caught.value)


def test_a_key_that_may_be_a_plugins_is_only_noted(tmp_path):
    notes = []
    load(tmp_path, json.dumps({**CONFIG, "zebra": 1}), notes.append)
    assert "zebra" in notes[0]


def test_an_environment_that_is_not_here_falls_back_and_says_so(tmp_path):
    notes = []
    conf = load(tmp_path, json.dumps({**CONFIG, "environment_type": "mamba", "pythons": ["3.0"]}))
    (environment,) = choose_environments(conf, tmp_path, None, "quick", notes.append)
    assert environment.name.startswith("virtualenv-py3.")
    assert len(notes) == 2


def test_the_config_is_found_below_the_root_and_its_own_url_means_this_checkout(project):
    project.git("remote", "add", "origin", "git@example.invalid:fork/demo.git")
    project.configure(repo="https://example.invalid/upstream/demo.git", benchmark_dir=".")
    run(["git", "mv", "asv.conf.json", "benchmarks"], project.path)
    assert project.compare("--budget=0", "--measure-all")[0]["verdict"] == "inconclusive"


KEPT = '[project]\nname = "café"\npytest = 1\n\n[tool.torchpace]\npytest = "speed"\n'


def workspace(folder, text, **settings):
    (folder / "pyproject.toml").write_text(text, encoding="utf-8", newline="")
    run(["git", "init"], folder)
    return Workspace(folder, Common(note=print, **settings))


@pytest.mark.parametrize("saved", [str, "\ufeff{}".format, lambda text: text.replace("\n", "\r\n")])
def test_pyproject_keeps_the_suite_its_needs_and_asvs_keys(tmp_path, saved):
    (tmp_path / "needs.txt").touch()
    more = """pytest_args = "-k 'a or b'"\nrequirements = ["needs.txt", "six"]\nhash_length = 5"""
    found = workspace(tmp_path, saved(KEPT + more), pytest_args=["--slow"])
    (suite,) = found.suites
    assert (found.name, suite.folder, found.conf.hash_length) == ("café", tmp_path / "speed", 5)
    assert suite.arguments == ("-k", "a or b", "--slow")
    assert found.requirements == ["pytest>=7", tmp_path / "needs.txt", "six"]
    assert found.results == tmp_path / ".asv/results"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KEPT + "pytest-args = []", 'pyproject.toml line 7: .*Did you mean "pytest_args"'),
        (KEPT.replace('"speed"', "2"), 'line 6: "pytest": .*string'),
        (KEPT + 'pytest_args = "\'"', "line 7: .*no closing quotation"),
        (KEPT + 'requirements = "gone.txt"', "line 7: .*no file"),
        (KEPT + 'requirements = ["-e ."]', "line 7: .*neither a package"),
        (KEPT + "matrix =", "not valid TOML"),
        (KEPT.replace("speed", "."), "holds the whole project"),
        ("[tool.torchpace]\npytest_args = '-x'", "arguments for pytest need tests"),
        ("[project]", "no asv.conf.json or .*--pytest"),
    ],
    ids=range(9),
)
def test_a_bad_table_gets_its_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        workspace(tmp_path, text)


def test_only_a_project_with_nothing_to_build_gets_its_requirements_file_unasked(tmp_path):
    (tmp_path / "requirements.txt").touch()
    assert workspace(tmp_path, KEPT).requirements == ["pytest>=7"]
    found = workspace(tmp_path, "", pytest="speed")
    assert found.requirements == ["pytest>=7", tmp_path / "requirements.txt"]
    assert found.conf.threads is None


def test_a_relative_folder_for_models_is_the_same_wherever_a_side_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", "models")
    (environment,) = choose_environments(load(tmp_path, CLEAN), tmp_path, None, "quick", print)
    assert environment.variables(building=False)["HF_HOME"] == str(tmp_path / "models")


def test_a_part_of_the_kept_suite_keeps_its_names(tmp_path):
    (suite,) = workspace(tmp_path, KEPT, pytest=tmp_path / "speed/nn/test_a.py").suites
    assert (suite.folder, suite.path.name) == (tmp_path / "speed", "test_a.py")


def test_pytest_cases_are_not_stored_among_those_of_an_asv_suite(project):
    found = Workspace(project.path, Common(pytest="speed"))
    assert found.results == project.path / ".asv/pytest-results"
    assert found.scratch.exists()
    assert not project.git("status", "--porcelain")
