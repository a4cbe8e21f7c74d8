"""A wheel is made from another only where a build would give the same."""

import shutil
import zipfile

import pytest

import wheels
from scratch import Scratch
from torchpace.checkout import patching

LIB = "LIMIT = 1\ndef work():\n    return 1\n"
FILES = {
    "src/lib/a.py": LIB,
    "src/lib/table.json": "[]",
    "setup.py": "def extensions(): return []",
    "tests/test_a.py": "",
    "tests/requirements.txt": "",
}
FASTER = {"src/lib/a.py": LIB.replace("return 1", "return 2")}


def patched(folder, edits, extra_members=(), extra_files=()):
    """The members of the new wheel, if one is made."""
    old = Scratch.create(folder / "old")
    old.commit("Library", {**FILES, **dict(extra_files)})
    new = Scratch(shutil.copytree(old.path, folder / "new"))
    new.commit("Edit", edits)
    members = {"lib/a.py": LIB, "lib/table.json": "[]", **dict(extra_members)}
    wheel, made = folder / wheels.wheel(folder, "lib", 1, members), folder / "made"
    made.mkdir()
    if not patching.patch(wheel, old.path, new.path, ["tests"], made):
        assert not list(made.iterdir())
        return None
    with zipfile.ZipFile(made / wheel.name) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_edited_functions_are_put_into_the_wheel(tmp_path):
    members = patched(tmp_path, {**FASTER, "tests/test_a.py": "import lib"})
    assert members["lib/a.py"] == FASTER["src/lib/a.py"]
    assert members["lib/table.json"] == "[]"
    assert "Name: lib" in members["lib-1.dist-info/METADATA"]


@pytest.mark.parametrize(
    "case",
    [
        {"edits": {"src/lib/a.py": LIB.replace("LIMIT = 1", "LIMIT = 2")}},
        {"edits": {"src/lib/b.py": ""}},
        {"edits": {"src/lib/table.json": "[1]"}},
        {"edits": {"setup.py": "def extensions(): return ['a']"}},
        {"edits": {"tests/requirements.txt": "numpy"}},
        {"edits": FASTER, "extra_members": {"lib/a.so": "compiled from a.py"}},
        {"edits": FASTER, "extra_members": {"lib/table.json": "[2]"}},
        {"edits": FASTER, "extra_files": {"examples/lib/a.py": LIB}},
    ],
)
def test_all_that_a_build_might_treat_otherwise_is_built(tmp_path, case):
    assert patched(tmp_path, **case) is None


@pytest.mark.slow
def test_a_second_edit_of_a_function_is_judged_without_a_build(project, tmp_path):
    builds, lib = tmp_path / "builds", "def main(): return {}"
    noting = f"open({str(builds)!r}, 'a').write('built')"
    system = "[build-system]\nrequires = []\nbuild-backend = 'build'\nbackend-path = ['.']"
    files = {
        "build.py": wheels.BACKEND.replace("    lib, needs =", f"    {noting}\n    lib, needs ="),
        "pyproject.toml": system,
        "needs.txt": "",
        "lib.py": lib.format(100),
        "benchmarks/suite.py": "import lib\nbetter = 'lower'\ndef track_n(): return lib.main()",
    }
    project.configure(build_command=None)
    project.commit("Packaged", files)
    project.write({"lib.py": lib.format(200)})
    assert [case["ratio"] for case in project.compare(status=1)[1].values()] == [pytest.approx(2)]
    builds.unlink()
    project.write({"lib.py": lib.format(300)})
    assert [case["ratio"] for case in project.compare(status=1)[1].values()] == [pytest.approx(3)]
    assert not builds.exists()
