"""Environments that uv builds, from indexes on disk."""

import shutil
import sys
import types

import pytest

from scratch import counter, run
from wheels import BACKEND, publish

PYPROJECT = """
    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]
    [project]
    name = "tp-demo"
    version = "1"
    dependencies = ["tp-dep", "tp-held"]
    optional-dependencies.fast = ["tp-extra"]
    [dependency-groups]
    dev = ["tp-dev"]
    bench = ["tp-bench==1"]
    [tool.uv.sources]
    tp-dep = {{ index = "private" }}
    [[tool.uv.index]]
    name = "private"
    url = "{0}/private"
    format = "flat"
    explicit = true
    [[tool.uv.index]]
    url = "{0}/public"
    format = "flat"
"""
SUITE = """
    import importlib, importlib.metadata, lib
    def track_n(name):
        try:
            return importlib.import_module(name).N
        except ImportError:
            return -1
    track_n.params = ["tp_dep", "tp_dev", "tp_bench", "tp_extra", "tp_held"]
    def track_by_uv():
        installers = (importlib.metadata.distribution(name).read_text("INSTALLER")
                      for name in ("tp_dep", "tp_demo", "asv_runner"))
        return sum(text.strip() == "uv" for text in installers)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uv")
    for name in ("tp_dev", "tp_bench", "tp_extra", "tp_held"):
        for version in (1, 2):
            publish(folder / "public", name, version, {f"{name}.py": f"N = {version}"})
    publish(folder / "public", "tp_top", 1, {}, ["tp_dep"])
    publish(folder / "public", "tp_dep", 9, {"tp_dep.py": "N = 9"})
    for version in (1, 2):
        publish(folder / "private", "tp_dep", version, {"tp_dep.py": f"N = {version}"})
    return types.SimpleNamespace(folder=folder, env_dir=str(folder / "env"))


@pytest.fixture
def library(project, shared):
    def configure(**more):
        settings = {"environment_type": "uv", "build_command": None, "env_dir": shared.env_dir}
        project.configure(**settings | more, matrix={"req": {"tp-held": ["1"]}})

    configure()
    project.with_uv = configure
    project.pyproject = PYPROJECT.format(shared.folder)
    files = {"pyproject.toml": project.pyproject, "backend.py": BACKEND, "needs.txt": "tp_dep"}
    # uv must keep to the environment's Python.
    files[".python-version"] = "3.8"
    project.commit("Packaged", {**counter(0), **files, "benchmarks/suite.py": SUITE})
    return project


def values(project):
    return [row["value"] for row in project.stored().values()]


@pytest.mark.slow
def test_sources_default_groups_and_the_configs_own_choice_are_installed_by_uv(library):
    """The last value shows that a pin in the matrix is not hidden by a newer release."""
    library.torchpace("run")
    assert values(library) == [3, 2, 2, -1, -1, 1]
    library.with_uv(uv_groups=["bench", "later"], uv_extras=["fast"], requirements=["tp-dev==1"])
    assert "has no group later" in library.torchpace("run", "--force").stderr
    assert values(library) == [3, 2, 1, 1, 2, 1]


@pytest.mark.slow
def test_a_change_to_the_lock_file_alone_is_judged(library):
    for version in (1, 2):
        lock = "uv", "lock", "--python", sys.executable, "--upgrade-package", f"tp-dep=={version}"
        run(lock, library.path)
        library.commit("Lock")
    data, found = library.compare("HEAD^", "HEAD", "-b", "tp_dep")
    assert found["track_n(tp_dep)"]["ratio"] == 2
    assert data["notes"] == ["Packages differ: tp-dep 1 → 2."]


@pytest.mark.slow
def test_a_group_may_name_the_projects_own_extra_and_uvs_variables_are_obeyed(library, monkeypatch):
    groups = 'dev = [{ include-group = "all" }]\n    all = ["tp_demo[fast]"]'
    library.commit("Own", {"pyproject.toml": library.pyproject.replace('dev = ["tp-dev"]', groups)})
    for resolution, version in ("highest", 2), ("lowest", 1):
        monkeypatch.setenv("UV_RESOLUTION", resolution)
        library.torchpace("run", "--force", "-b", "tp_extra")
        assert values(library) == [version]


def test_the_lock_gives_each_releases_index_and_the_matrix_still_wins(library):
    """tp-dep is needed through tp-top, and has its source by way of an extra that is left out."""
    text = library.pyproject.replace('["tp-dep", ', '["tp-top", ').replace("tp-extra", "tp-dep")
    library.write({"pyproject.toml": text})
    run(["uv", "lock", "--python", sys.executable], library.path)
    # As `uv sync` does, it heeds an edit that is not yet locked.
    library.commit("Lock", {"pyproject.toml": text.replace('"tp-dev"', '"tp-dev==1"')})
    library.torchpace("run")
    assert values(library) == [3, 2, 1, -1, -1, 1]


def test_each_side_has_its_own_copy_of_a_dependency_in_the_repository(library):
    inner = library.pyproject.partition("dependencies")[0].replace("tp-demo", "tp-dep")
    backend = BACKEND.replace("tp_demo", "tp_dep").replace("lib.py", "tp_dep.py")
    source = library.pyproject.replace('index = "private" }', 'path = "dep", editable = true }')
    files = {"pyproject.toml": inner, "backend.py": backend, "needs.txt": "", "tp_dep.py": "N = 10"}
    library.commit("Inside", {"pyproject.toml": source} | {f"dep/{n}": t for n, t in files.items()})
    library.write({"dep/tp_dep.py": "N = 30"})
    case = library.compare("-b", "tp_dep")[1]["track_n(tp_dep)"]
    assert (case["base"], case["head"]) == (10, pytest.approx(30))


def test_uvs_keys_are_never_ignored(library, monkeypatch, tmp_path):
    library.with_uv(environment_type="virtualenv", uv_groups=["bench"])
    assert 'needs "environment_type": "uv"' in library.torchpace("run", status=2).stderr
    library.with_uv(uv_groups=["bench"])
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "pip install uv" in library.torchpace("run", status=2).stderr
