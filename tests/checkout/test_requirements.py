"""Each side gets the requirements files of its own commit, and the packages that they name."""

import pytest

from scratch import Scratch, counter
from torchpace.checkout.requirements import Requirements
from torchpace.checkout.workspace import Workspace
from torchpace.errors import BuildError
from torchpace.options.shared import Common
from wheels import BACKEND, publish


def read(project, tmp_path, commit="HEAD", note=print):
    workspace = Workspace(project.path, Common(note=note))
    workspace.repository.export(commit, tmp_path / "side")
    found = Requirements(workspace, commit, tmp_path / "side")
    return ["-c " * line.constrains + found.portable(line) for line in found.lines]


def test_only_the_suites_own_file_comes_from_the_working_tree(project, tmp_path):
    project.configure(requirements=["benchmarks/needs.txt"])
    (project.path / "top.txt").write_text("# ours\r\na==1 # why\r\n-c pins/all.txt", "utf-16")
    project.commit("Old", {"pins/all.txt": "b==1 \\\n  --hash=x\n--requirement=../top.txt"})
    needs = "new\n-r ../top.txt\n-r ../later.txt\n-e ./later\n-r ../env/ignored.txt"
    project.write({"benchmarks/needs.txt": needs, "env/ignored.txt": "c", "later/setup.py": ""})
    project.write({"top.txt": "a==2", "pins/all.txt": "b==2", "later.txt": "d"})
    notes = []
    assert read(project, tmp_path, note=notes.append) == ["new", "a==1", "-c b==1   --hash=x", "c"]
    assert [note.split()[4] for note in notes] == ["later.txt", "later"]


def test_each_way_to_name_a_path_leads_into_the_sides_checkout(project, tmp_path):
    lines = {
        "-e ./libs/a[fast]": "-e ./libs/a[fast]",
        "--editable=../libs/a": "-e ./libs/a",
        "libs/a ; os_name == 'posix'": "./libs/a  ; os_name == 'posix'",
        f"{project.path}/libs/a": "./libs/a",
        f"a @ {project.path.as_uri()}/libs/a": "a @ ./libs/a",
        "-e file:libs/a#egg=a": "-e ./libs/a#egg=a",
        "a @ file:///${PROJECT_ROOT}/libs/a": "a @ ./libs/a",
        "-f ../libs": "--find-links ./libs",
        "a.whl": "./a.whl",
        "-e .": "-e .",
    }
    remote = ["a @ git+https://example.invalid/a@v1", "-i https://example.invalid/a", "libs>=1"]
    project.configure(requirements="benchmarks/needs.txt")
    files = dict.fromkeys(("libs/a/setup.py", "setup.py", "a.whl"), "")
    project.commit("Paths", {"benchmarks/needs.txt": "\n".join([*lines, *remote]), **files})
    assert read(project, tmp_path) == [*lines.values(), *remote]


def test_a_commit_whose_own_file_includes_none_does_not_build(project, tmp_path):
    project.configure(requirements="top.txt")
    project.commit("Broken", {"top.txt": "-r gone.txt"})
    with pytest.raises(BuildError, match=r"gone\.txt"):
        read(project, tmp_path)


@pytest.mark.slow
def test_an_applications_pins_and_its_own_packages_are_judged(project):
    for version in (1, 2):
        publish(project.path / "wheels", "tp_dep", version, {"tp_dep.py": f"N = {version}"})
    project.configure(environment_type="uv", requirements=["requirements.txt"])
    # This date is before that of our own tools.
    project.write({"uv.toml": 'exclude-newer = "2020-01-01T00:00:00Z"'})
    inner = Scratch(project.path / "libs/core")
    inner.write({"backend.py": BACKEND.replace("lib.py", "core.py"), "core.py": "N = 10"})
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    inner.write({"pyproject.toml": backend, "needs.txt": ""})
    lib = "import core, tp_dep\nN = core.N * tp_dep.N"
    needs = "-f wheels\n./libs/core\ntp-dep==1"
    project.commit("Application", {**counter(0), "lib.py": lib, "requirements.txt": needs})
    project.write({"requirements.txt": needs.replace("==1", "==2"), "libs/core/core.py": "N = 30"})
    assert project.compare(status=1)[1]["track_n"]["ratio"] == pytest.approx(6)
    assert (
        "only one side needs tp-dep"
        in project.torchpace("compare", "--python=same", status=2).stderr
    )


def test_a_list_that_nothing_is_installed_from_does_not_change_in_silence(project):
    project.commit("Listed", {**counter(1), "requirements.txt": "a==1"})
    project.write({"requirements.txt": "a==2"})
    assert "differ in requirements.txt" in project.torchpace("compare").stdout
