"""Whatever a case imports, reads or runs from the repository is its side's own."""

import pytest

from torchpace.checkout import syntax

SUITE = """
    import os, pathlib, runpy, subprocess, sys
    better, root = "lower", pathlib.Path(__file__).resolve().parents[1]
    sys.path.append(str(root / "examples"))
    def track_module():
        import model
        return model.size()
    def track_script(): return runpy.run_path(str(root / "train.py"))["N"]
    def track_program(): return int(subprocess.check_output(["cat", "docs/k.txt"], cwd=root))
    def track_ignored(): return int((root / "data/n").read_text())
    def track_working_tree(): return len(open(os.environ["ASV_CONF_DIR"] + "/notes.md").read())
"""


def files(number):
    return {
        "examples/model.py": f"def size(): return {number}",
        "train.py": f"N = {number}",
        "docs/k.txt": str(number),
        "notes.md": "x" * number,
    }


def test_each_side_has_its_own_files_and_the_working_trees_are_refused(project):
    shared = {".gitignore": "/env\n/data", "data/n": "7", "benchmarks/suite.py": SUITE}
    project.commit("Base", {**files(100), **shared})
    project.write(files(200))
    found = project.compare(status=3)[1]
    assert {label: case["verdict"] for label, case in found.items()} == {
        **dict.fromkeys(["track_module", "track_script", "track_program"], "larger"),
        "track_ignored": "same",
        "track_working_tree": "broken",
    }
    assert "notes.md from the working tree" in found["track_working_tree"]["reason"]


@pytest.mark.slow
def test_a_generated_version_file_is_no_change(project):
    stamp = "open('_version.py', 'w').write('__version__ = version = %r' % '{commit}')"
    project.configure(build_command=[f'python -c "{stamp}"'], environment_type="virtualenv")
    project.commit("Stamp", {"benchmarks/suite.py": "import _version\ndef track_n(): return 1"})
    project.commit("Nothing")
    assert project.compare("HEAD^", "HEAD")[1]["track_n"]["basis"] == "identical"
    stamped = [f"git_sha = '{sha}'\nDEBUG = {debug}".encode() for sha, debug in ("a0", "b0", "a1")]
    one, same, other = map(syntax.without_versions, stamped)
    assert one == same != other
