import json

import pytest

from scratch import CONFIG, run
from torchpace.asvlib import config, environments
from torchpace.errors import UsageError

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
        ('{"version": 1}', '"repo": field required'),
        ("[]", "expected an object"),
        ("", "is empty"),
        ("[" * 5000, "nested too deeply"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (" " * 200_000, "limit of 128 KiB"),
    ],
    ids=range(10),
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
    conf = load(tmp_path, json.dumps({**CONFIG, "environment_type": "mamba", "pythons": ["3.1"]}))
    (environment,) = environments.choose(conf, tmp_path, None, "quick", notes.append)
    assert environment.name.startswith("virtualenv-py3.")
    assert len(notes) == 2


def test_the_config_is_found_below_the_root_and_its_own_url_means_this_checkout(project):
    project.git("remote", "add", "origin", "git@example.invalid:fork/demo.git")
    project.configure(repo="https://example.invalid/upstream/demo.git", benchmark_dir=".")
    run(["git", "mv", "asv.conf.json", "benchmarks"], project.path)
    assert project.compare("--budget=0", "--measure-all")[0]["verdict"] == "inconclusive"
