"""The user's things are left alone, and each side runs what its label says."""

import importlib.util
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import wheels
from scratch import Scratch, alive, counter, run, strict_json, wait_for
from torchpace.checkout.sharing import share_libraries
from torchpace.github import cache_keys

pytestmark = pytest.mark.slow

PACKAGED = {"build_command": ["python build.py {build_cache_dir}"]}


def publish(project, name, version, files):
    """Put a wheel into the folder `index` beside the project."""
    return wheels.publish(project.path.parent / "index", name, version, files).parent


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_hook_in_a_worktree_leaves_the_commit_and_the_repository_alone(project, tmp_path):
    project.commit("Counter", counter(100))
    project.git("worktree", "add", "-b", "topic", tmp_path / "tree")
    tree, hook = Scratch(tmp_path / "tree"), project.path / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f'#!/bin/sh\n"{sys.executable}" -m torchpace compare > ../report\nexit 0\n')
    hook.chmod(0o755)
    tree.write(counter(200))
    tree.git("commit", "--all", "-m", "Mine")
    assert tree.git("show", "HEAD:lib.py") == "N = 200"
    assert (tmp_path / "report").read_text().startswith("Fails: 1 regression")

    tree.write(counter(100))
    before = files_in(project.path / ".git"), files_in(tree.path / "benchmarks")
    tree.torchpace("compare")
    assert (files_in(project.path / ".git"), files_in(tree.path / "benchmarks")) == before


def test_commands_and_children_are_the_sides_own_and_the_interpreter_is_left_alone(project):
    suite = """
        import subprocess, sys
        better = "lower"
        def track_command(): return int(subprocess.check_output(["tp-demo"]))
        def track_child():
            code = "import lib; lib.main()"
            return int(subprocess.check_output([sys.executable, "-I", "-c", code]))
    """
    lib = "def main(): print(100)"
    project.write({"build.py": wheels.BACKEND, "needs.txt": "", "benchmarks/suite.py": suite})
    index = publish(project, "tp_tool", 1, {"tp_tool.py": ""})
    tool = f"pip install --no-index -f '{index}' tp_tool"
    project.configure(build_command=[tool, *PACKAGED["build_command"]])
    project.commit("Packaged", {"lib.py": lib})
    project.write({"lib.py": lib.replace("100", "200")})
    assert [case["ratio"] for case in project.compare(status=1)[1].values()] == [2, 2]
    assert importlib.util.find_spec("tp_tool") is None

    project.write({"lib.py": lib, "needs.txt": "tp_absent"})
    assert "only one side needs tp_absent" in project.torchpace("compare", status=2).stderr


def test_a_copy_that_shadows_a_side_is_named(project, tmp_path):
    project.commit("Counter", counter(100))
    project.write(counter(200))
    finder = f"""
        import importlib.machinery, sys
        class Finder:
            def find_spec(self, name, *_):
                if name == "lib":
                    return importlib.machinery.PathFinder.find_spec(name, [{str(project.path)!r}])
        sys.meta_path.insert(0, Finder())
    """
    Scratch(tmp_path).write({"editable/sitecustomize.py": finder})
    variables = {**os.environ, "ASV_PYTHONPATH": str(tmp_path / "editable")}
    shadowed = f"lib is shadowed by {project.path / 'lib.py'}"
    assert shadowed in project.torchpace("compare", status=2, env=variables).stderr
    late = """
        import os, sys
        def track_n():
            sys.path.insert(0, os.environ["ASV_CONF_DIR"])
            return __import__("lib").N
    """
    project.write({"benchmarks/suite.py": late})
    assert shadowed in project.torchpace("run", status=2).stderr


@pytest.fixture(scope="module")
def env_dir(tmp_path_factory):
    """Making a virtualenv is slow, and what ran in one before must not matter."""
    return str(tmp_path_factory.mktemp("environments"))


@pytest.fixture(scope="module")
def packaged(tmp_path_factory, env_dir):
    """A project in a real virtualenv, whose counter is its dependency's version."""
    path = tmp_path_factory.mktemp("packaged") / "demo"
    project = Scratch.create(path, environment_type="virtualenv", env_dir=env_dir, **PACKAGED)
    project.write({"build.py": wheels.BACKEND, **counter(0), "lib.py": "from tp_dep import N"})
    index = publish(project, "tp_dep", 1, {"tp_dep.py": "N = 1", "tp_native.so": "equal"})
    project.capped = project.commit("Capped", {"needs.txt": "tp_dep<2"})
    project.free = project.commit("Uncapped", {"needs.txt": "tp_dep"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_FIND_LINKS", f"{os.environ.get('PIP_FIND_LINKS', '')} {index.as_uri()}")
        yield project


def test_sides_share_one_environment_and_get_the_dependencies_of_a_fresh_install(packaged, env_dir):
    packaged.write({"lib.py": "from tp_dep import N\nN += 0"})
    assert packaged.compare()[1]["track_n"]["ratio"] == 1
    assert len(list(Path(env_dir).rglob("tp_dep.py"))) == 1
    cached = cache_keys.environments_key(Path(env_dir), "key-", restored="")
    assert cache_keys.environments_key(Path(env_dir), "key-", restored=cached) is None
    packaged.git("checkout", "lib.py")
    publish(packaged, "tp_dep", 2, {"tp_dep.py": "N = 2", "tp_native.so": "equal"})
    data, found = packaged.compare(packaged.capped, packaged.free, status=1)
    assert (found["track_n"]["ratio"], data["notes"]) == (2, ["Packages differ: tp-dep 1 → 2."])
    one, other = Path(env_dir).rglob("tp_native.so")
    assert one.samefile(other)
    # GitHub's cache gains the second side's dependencies.
    assert cache_keys.environments_key(Path(env_dir), "key-", restored=cached) not in (None, cached)


def test_our_environments_keep_bytecode_whatever_the_shell_says(packaged, env_dir, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PIP_COMPILE", "0")
    for path in list(Path(env_dir).rglob("tp_dep.*.pyc")):
        path.unlink()
        # A side cannot write to a layer, so the bytecode has to come with its making.
        (path.parents[4] / "complete").unlink(missing_ok=True)
    packaged.torchpace("run", "--quick")
    assert list(Path(env_dir).rglob("tp_dep.*.pyc"))
    assert not list(packaged.path.rglob("*.pyc"))


def test_the_suites_requirements_are_installed_once_for_both_sides(packaged, env_dir):
    publish(packaged, "tp_ref", 1, {"tp_ref.py": "N = 4"})
    config = (packaged.path / "asv.conf.json").read_text()
    suite = "import lib, tp_ref\ndef track_n(): return tp_ref.N"
    packaged.write({"benchmarks/more.txt": "tp_ref", "benchmarks/more.py": suite})
    packaged.configure(**json.loads(config), requirements=["benchmarks/more.txt"])
    found = packaged.compare("-b", "more")[1]["track_n"]
    packaged.git("stash", "--include-untracked")
    assert (found["base"], found["ratio"]) == (4, 1)
    assert len(list(Path(env_dir).rglob("tp_ref.py"))) == 1


def test_the_project_may_need_a_package_beside_it_and_constraints_hold_for_both(packaged):
    config = json.loads((packaged.path / "asv.conf.json").read_text())
    packaged.configure(**config, requirements="benchmarks/needs.txt")
    backend = wheels.BACKEND.replace("tp_demo", "tp_core").replace("lib.py", "core.py")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    files = {"backend.py": backend, "pyproject.toml": system, "needs.txt": "", "core.py": "N = 10"}
    Scratch(packaged.path / "libs/core").write(files)
    packaged.write({"benchmarks/needs.txt": "-e ./libs/core\n-c ../pins.txt"})
    lib = "import core, tp_dep\nN = core.N * tp_dep.N"
    packaged.commit("Two", {"needs.txt": "tp_core tp_dep", "lib.py": lib, "pins.txt": "tp_dep<2"})
    packaged.write({"libs/core/core.py": "N = 30"})
    case = packaged.compare(status=1)[1]["track_n"]
    packaged.git("reset", "--hard", packaged.free)
    assert (case["base"], case["head"]) == (10, pytest.approx(30))


def test_a_dependency_that_moves_without_a_new_version_is_judged(packaged, tmp_path):
    commits = []
    for number in (10, 20):
        (wheel,) = publish(packaged, "tp_dep", 0.5, {"tp_dep.py": f"N = {number}"}).glob("*-0.5-*")
        (tmp_path / str(number)).mkdir()
        moved = wheel.rename(tmp_path / str(number) / wheel.name)
        commits.append(packaged.commit("Moved", {"needs.txt": f"tp_dep@{moved.as_uri()}"}))
    packaged.git("reset", "--hard", packaged.free)
    assert packaged.compare(*commits, status=1)[1]["track_n"]["ratio"] == 2


def test_a_pin_is_that_release_even_of_the_project_itself(packaged):
    publish(packaged, "tp_demo", 1, {"lib.py": "N = 7"})
    publish(packaged, "tp_dep", 0, {"tp_dep.py": "N = 5"})
    case = packaged.compare("tp-demo==1", "tp-dep==0")[1]["track_n"]
    assert (case["base"], case["head"]) == (7, pytest.approx(5))


def test_releases_make_a_series(packaged):
    packaged.torchpace("run", "--releases", "tp-dep", "0..1")
    assert [packaged.stored(f"tp-dep=={v}")["track_n"]["value"] for v in (0, 1)] == [5, 1]
    assert "It has: " in packaged.torchpace("run", "--releases", "tp-dep", "9..", status=2).stderr
    packaged.torchpace("publish")
    (points,) = packaged.path.glob("html/tp*/points.js")
    assert points.read_text().index('"0"') < points.read_text().index('"1"')


def test_a_project_with_no_commands_builds_without_its_dependencies_wheels(project, env_dir):
    project.configure(environment_type="virtualenv", env_dir=env_dir, build_command=None)
    package = """
        [project]
        name = "other-name"
        version = "1"
        dependencies = ["six"]
        [tool.setuptools]
        py-modules = ["lib"]
    """
    project.commit(
        "Package", {**counter(0), "pyproject.toml": package, "lib.py": "import six\nN = 2"}
    )
    project.torchpace("run")
    assert project.stored()["track_n"]["value"] == 2


def test_calibrate_puts_asv_continuous_to_the_same_trials(project, env_dir, tmp_path):
    project.configure(
        environment_type="virtualenv", env_dir=env_dir, install_command=[], uninstall_command=[]
    )
    suite = """
        import time
        def time_nap(kind): time.sleep(0.004)
        params, number, repeat, warmup_time = ["it's (a)"], 1, 8, 0
    """
    project.write({"benchmarks/suite.py": suite})
    output = tmp_path / "rates.json"
    arguments = "--trials=1", "--identical=0", "--slowdown=900", "--threshold=50%", "--json", output
    project.torchpace("calibrate", "--against-asv", *arguments)
    rows = strict_json(output.read_text())["rows"]
    found = {
        row["method"]: row["found"]["hits"]
        for row in rows
        if row["median_seconds"] and row["found"]
    }
    assert found == {"torchpace": 1, "asv continuous": 1, "asv, forkserver": 1}
    assert not project.results.exists()


def test_a_build_that_is_killed_leaves_no_process_and_no_file_behind(project, tmp_path):
    stall = f"""
        import glob, os, subprocess, sys
        if os.path.exists({str(tmp_path / "stall")!r}):
            (site,) = glob.glob(sys.prefix + "/lib/*/site-packages")
            open(site + "/left.py", "w")
            child = subprocess.Popen(["sleep", "600"])
            open({str(tmp_path / "running")!r}, "w")
            child.wait()
    """
    suite = "import importlib.util as u\ndef track_left(): return int(bool(u.find_spec('left')))"
    project.configure(build_command=["python stall.py {build_cache_dir}"])
    project.commit("Stalls", {"stall.py": stall, "benchmarks/suite.py": suite})
    (tmp_path / "stall").touch()
    controller = project.start("run")
    wait_for((tmp_path / "running").exists)
    descendants = psutil.Process(controller.pid).children(recursive=True)
    controller.send_signal(signal.SIGKILL)
    controller.wait()
    wait_for(lambda: not alive(descendants), 10)
    (tmp_path / "stall").unlink()
    project.torchpace("run")
    assert project.stored()["track_left"]["value"] == 0


def test_what_a_build_puts_beside_the_packages_counts_as_installed(project):
    install = """
        import os, shutil, sys
        shutil.copy("notes.md", sys.prefix + "/table")
    """
    suite = "import sys\ndef track_n(): return int(open(sys.prefix + '/table').read())"
    project.configure(build_command=["python install.py {build_cache_dir}"])
    project.commit("Table", {"install.py": install, "notes.md": "1", "benchmarks/suite.py": suite})
    project.write({"notes.md": "2"})
    assert project.compare()[1]["track_n"]["ratio"] == 2


def test_edits_in_a_submodule_are_judged(project, tmp_path):
    inner = Scratch.create(tmp_path / "inner")
    inner.commit("Package", {"__init__.py": "N = 100"})
    project.write(counter(0))
    (project.path / "lib.py").unlink()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "lib")
    project.commit("Submodule")
    project.write({"lib/__init__.py": "N = 200"})
    assert project.compare(status=1)[1]["track_n"]["ratio"] == 2


def test_a_partial_clone_starts_from_the_branch_that_origin_names(project, tmp_path):
    project.commit("Counter", counter(50))
    project.git("checkout", "-b", "develop")
    project.commit("Long merged", counter(100))
    project.commit("Newer", counter(200))
    project.git("config", "uploadpack.allowFilter", "true")
    run(["git", "clone", "--filter=blob:none", project.path.as_uri(), "clone"], tmp_path)
    clone = Scratch(tmp_path / "clone")
    assert "Both sides are the same commit" in clone.torchpace("compare").stdout
    assert clone.compare("HEAD^", "HEAD", status=1)[1]["track_n"]["ratio"] == 2


def test_what_stands_in_the_way_is_named_with_its_remedy(project):
    foreign = {**os.environ, "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    assert "safe.directory" in project.torchpace("compare", status=2, env=foreign).stderr


def test_sides_share_the_native_libraries_that_are_equal_and_no_other_file(tmp_path):
    """Two copies of one library lie differently in memory, which is a steady bias."""
    names = ["p/equal.so", "p/libequal.so.1", "p/differs.so", "p/equal.py", "p/new.so"]
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    base, head, users = ours / "base", ours / "head", theirs / "site"
    for site in (base, head, users):
        record = "".join(f"{name},,\n" for name in names)
        contents = dict.fromkeys(names, "same") | {"p/differs.so": site.name}
        Scratch(site).write({**contents, "p-1.dist-info/RECORD": record})
    (base / "p/new.so").unlink()
    before = files_in(tmp_path)

    share_libraries([base], [head, users], ours)
    share_libraries([users], [head], ours)
    shared = [name for name in names if (head / name).stat().st_nlink > 1]
    assert shared == ["p/equal.so", "p/libequal.so.1"]
    assert all((head / name).samefile(base / name) for name in shared)
    assert {(users / name).stat().st_nlink for name in names} == {1}
    assert files_in(tmp_path) == before
