"""`torchpace init` in an existing library."""

import json

import pytest

import actions
import wheels
from scratch import Scratch
from torchpace.starter import library, new_repository, pythons

PYPROJECT = """
    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]
    [project]
    name = "lib"
    dependencies = ["torch>=2"]
"""


@pytest.fixture
def own(tmp_path):
    own = Scratch(tmp_path / "my café library")
    own.write({"pyproject.toml": PYPROJECT, "backend.py": wheels.BACKEND, "needs.txt": ""})
    own.git("init", "--initial-branch=dev")
    own.commit("Start", {"lib.py": "def double(x): return x * 2"})
    return own


def contents(project):
    found = (path for path in project.path.rglob("*") if ".git" not in path.parts)
    return {path: path.read_bytes() for path in found if path.is_file()}


def config(project, folder=""):
    return json.loads((project.path / folder / "asv.conf.json").read_text(encoding="utf-8"))


def workflow(project, name):
    return actions.load(project.path / f".github/workflows/benchmark-{name}.yml")


@pytest.mark.slow
def test_two_commands_lead_to_a_verdict_and_leave_only_files_to_commit(own):
    said = own.torchpace("init")
    assert "TORCHPACE_OWNER" in said.stderr
    assert "  torchpace compare\n" in said.stdout
    written = own.git("status", "--porcelain", "-uall")
    found = own.compare("--python=same", "--budget=0", "--threshold=90%", "-b", "256")[1]
    assert found["Example.time_call(256)"]["verdict"] in ("same", "inconclusive")
    assert own.git("status", "--porcelain", "-uall") == written
    assert workflow(own, "history")[True]["push"]["branches"] == ["dev"]


def test_nothing_is_overwritten_and_a_second_call_changes_nothing(own):
    theirs = {
        ".gitignore": "*.o\r\n*.pyc",
        "benchmarks/speed.py": "print(1)",
        ".github/workflows/benchmark-pr.yml": "mine",
        ".github/workflows/docs.yml": "uses: actions/deploy-pages@v4",
    }
    own.commit("Mine", theirs)
    before = contents(own)
    said = own.torchpace("init", "--uses", "me/torchpace@v1")
    assert "the example is in asv_bench/" in said.stderr
    after = contents(own)
    ignore = own.path / ".gitignore"
    assert after[ignore] == before.pop(ignore) + b"\r\n\r\n/.asv/\r\n"
    assert before.items() <= after.items()
    assert config(own)["benchmark_dir"] == "asv_bench"
    history = workflow(own, "history")["jobs"]["history"]
    assert history["uses"] == "me/torchpace/.github/workflows/history.yml@v1"
    assert history["with"] == {"pages": False}
    assert "Wrote" not in own.torchpace("init").stdout
    assert contents(own) == after


TEST, TIMED = "def test_it(): pass", "def test_it(benchmark): benchmark(int)"


@pytest.mark.parametrize(
    ("files", "arguments", "chosen"),
    [
        ({"tests/a/test_a.py": TEST, "examples/tests/test_b.py": TIMED}, [], {"tests": "tests"}),
        ({"lib/tests/a_test.py": TEST, "benchmarks/__init__.py": ""}, [], {"tests": "lib/tests"}),
        ({"tests/test_a.py": TEST, "tests/speed/test_b.py": TIMED}, [], {"pytest": "tests/speed"}),
        (
            {"checks/test_a.py": TEST, "benchmarks/b_test.py": TIMED},
            ["--tests", "checks"],
            {"pytest": "benchmarks", "tests": "checks"},
        ),
        ({"lib/test_among_code.py": TEST, "tests/test_empty.py": ""}, [], {}),
    ],
)
def test_the_suite_is_the_best_that_the_project_has(own, files, arguments, chosen):
    own.write(files)
    own.torchpace("init", *arguments)
    assert {key: config(own)[key] for key in config(own).keys() & {"pytest", "tests"}} == chosen
    assert bool(list(own.path.rglob("example.py"))) == (not chosen)
    before = contents(own)
    own.torchpace("init", *arguments)
    assert contents(own) == before
    assert (own.path / ".github/workflows/benchmark-history.yml").exists()


def test_tests_beside_a_kept_asv_suite_reach_only_the_pull_requests_workflow(project):
    project.write({"my tests/test_a.py": TEST})
    assert "compare --tests 'my tests'" in project.torchpace("init", "--tests", "my tests").stdout
    assert workflow(project, "pr")["jobs"]["benchmark"]["with"] == {"tests": "my tests"}
    assert "with" not in workflow(project, "history")["jobs"]["history"]


def test_a_library_in_a_folder_with_pytest_benchmarks_and_uv(own):
    (own.path / "py thon").mkdir()
    own.git("mv", "pyproject.toml", "lib.py", "py thon")
    own.commit("Moved", {"py thon/uv.lock": "", "py thon/perf/test_it.py": ""})
    own.torchpace("init", "--pytest", "py thon/perf")
    wanted = {"repo": "..", "repo_subdir": "py thon", "pytest": "perf", "environment_type": "uv"}
    assert wanted.items() <= config(own, "py thon").items()
    assert not list(own.path.rglob("example.py"))
    given = workflow(own, "pr")["jobs"]["benchmark"]["with"]
    assert given == {"args": "--config 'py thon/asv.conf.json'"}


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        (
            {"setup.py": "NAME = 'my-lib'\nsetup(name=NAME, install_requires=read())"},
            {"name": "my-lib", "module": "my_lib", "needs_torch": False},
        ),
        (
            {"setup.cfg": "[metadata]\nname = py-mylib\n[options]\ninstall_requires =\n  torch>2"},
            {"name": "py-mylib", "module": "my_lib", "needs_torch": True},
        ),
        (
            {"pyproject.toml": "\ufeff[tool.poetry]\r\nname = 'a'\r\ndependencies.torch = '*'"},
            {"name": "a", "needs_torch": True, "uses_uv": False},
        ),
        (
            {"pyproject.toml": "[project]\noptional-dependencies.cpu = ['torch']\n[tool.uv]\na=1"},
            {"torch_extras": ["cpu"], "uses_uv": True},
        ),
        ({"pyproject.toml": "[project]\nname = 'a'", "uv.lock": ""}, {"is_built": False}),
        (
            {"setup.py": "from torch.utils.cpp_extension import CppExtension"},
            {"build_tools": ["setuptools", "torch", "wheel"]},
        ),
    ],
)
def test_each_kind_of_packaging_is_read_without_running_it(tmp_path, files, facts):
    Scratch(tmp_path).write({**files, "src/my_lib/__init__.py": "", "tests/__init__.py": ""})
    assert facts.items() <= vars(library.read(tmp_path)).items()


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"pyproject.toml": "[project]\nrequires-python = 'new'"}, [], "no Python meets"),
        ({"pyproject.toml": "[project"}, [], "not valid TOML"),
        ({".github": ""}, [], "is a file"),
        ({}, ["--uses", "https://example.invalid"], "OWNER/REPOSITORY@REF"),
        ({}, ["--tests", "absent"], "--tests takes a file or a folder inside"),
        ({}, ["--pytest", "absent"], "a file or a folder inside"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(own, files, arguments, message):
    own.write(files)
    before = contents(own)
    assert message in own.torchpace("init", *arguments, status=2).stderr
    assert contents(own) == before


def test_a_repository_without_code_is_refused(own):
    own.git("rm", "pyproject.toml", "lib.py", "backend.py")
    assert "torchpace init DIR" in own.torchpace("init", status=2).stderr


@pytest.mark.parametrize(
    ("allowed", "chosen"),
    [
        ("", "3.11"),
        (">=3.9", "3.11"),
        (">=3.12.2", "3.12"),
        (">=3.8,<3.11", "3.10"),
        ("==3.13.1", "3.13.1"),
        ("~=3.9.0", "3.9"),
        ("^3.12", "3.12"),
        ("~3.10", "3.10"),
        (">=3.12 <3.14 || 3.8", "3.12"),
    ],
)
def test_the_python_is_one_that_the_project_allows(allowed, chosen):
    assert pythons.choose(allowed, pythons.DEFAULT) == chosen


def test_the_projects_python_reaches_the_config_and_the_workflows(own):
    def versions():
        jobs = (workflow(own, name)["jobs"].values() for name in ("pr", "history"))
        return {job["with"]["python-version"] for (job,) in jobs}

    own.write({"pyproject.toml": PYPROJECT + '    requires-python = ">=3.20"'})
    own.write({".python-version": "3.21.4\n"})
    assert "python3.21" in own.torchpace("init").stderr
    assert (config(own)["pythons"], versions()) == (["3.21"], {"3.21"})
    own.git("clean", "-fd", ".github")
    own.configure(pythons=["3.22"])
    own.torchpace("init")
    assert versions() == {"3.22"}


def test_torch_is_installed_only_for_a_project_that_uses_it_and_never_in_silence(own):
    bare = PYPROJECT.replace('"torch>=2"', "")
    own.commit("No torch", {"pyproject.toml": bare, "perf/requirements.txt": "six"})
    assert "TORCH" not in own.torchpace("init").stdout
    assert "torch" not in json.dumps(config(own))
    assert not (own.path / "benchmarks/kit.py").exists()
    own.git("clean", "-fd")
    own.write({"lib.py": "def f():\n    from torch.nn import Linear"})
    assert "installs torch" in own.torchpace("init", "--pytest", "perf").stderr
    assert config(own)["requirements"] == ["torch", "perf/requirements.txt"]
    own.git("clean", "-fd")
    own.write({"tests/test_a.py": TEST, "requirements-test.txt": "six"})
    own.torchpace("init")
    assert config(own)["requirements"] == ["torch", "requirements-test.txt"]


def test_an_application_is_neither_built_nor_imported(own):
    own.git("rm", "pyproject.toml")
    own.commit("Application", {"requirements.txt": "packaging", "lib.py": "raise SystemExit"})
    own.torchpace("init")
    wanted = {"build_command": [], "requirements": ["requirements.txt"], "threads": 1}
    assert wanted.items() <= config(own).items()
    own.torchpace("run", "--python=same", "--quick", "-b", "256")


def test_the_address_is_that_of_the_clone_once_github_has_its_commit(own, tmp_path, monkeypatch):
    origin = json.dumps({"url": own.path.as_uri(), "dir_info": {}})
    Scratch(tmp_path).write({"site/torchpace-1.dist-info/direct_url.json": origin})
    Scratch(tmp_path).write({"site/torchpace-1.dist-info/METADATA": "Name: torchpace"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    own.git("remote", "add", "origin", "git@github.com:me/pace.git")
    assert new_repository.address() is None
    own.git("update-ref", "refs/remotes/origin/dev", "HEAD")
    assert new_repository.address() == f"me/pace@{own.git('rev-parse', 'HEAD')}"
