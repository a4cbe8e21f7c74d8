"""What a kill, Ctrl-C, a full disk or many runs leave behind."""

import os
import signal
import sys

from scratch import Scratch, counter, run
from torchpace.basics import scratch
from torchpace.checkout.workspace import Workspace
from torchpace.options.shared import Common


def test_a_killed_runs_folder_is_cleared_and_no_other(tmp_path):
    killed = f"""
import os, pathlib
from torchpace.basics import scratch
with scratch.folder(pathlib.Path({str(tmp_path)!r})) as folder:
    (folder / "large").touch()
    os.kill(os.getpid(), 9)
"""
    (tmp_path / "torchpace-clone").mkdir()
    with scratch.folder(tmp_path) as used:
        run([sys.executable, "-c", killed], tmp_path, -signal.SIGKILL)
        assert len(list(tmp_path.iterdir())) == 3
        with scratch.folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {used, new, tmp_path / "torchpace-clone"}
    assert os.listdir(tmp_path) == ["torchpace-clone"]


def test_a_working_trees_objects_are_kept_only_while_a_command_may_use_them(project):
    def snapshot(text):
        project.write({"last.ckpt": text})
        workspace = Workspace(project.path, Common())
        return workspace, workspace.working_tree()

    first, old = snapshot("1")
    second, _ = snapshot("2")
    assert first.source.find(old)
    del first, second
    third, new = snapshot("3")
    assert (third.source.find(old), third.source.find(new)) == (None, new)


def test_ctrl_c_while_the_command_line_is_imported_is_quiet(tmp_path):
    Scratch(tmp_path).write({"typer.py": "import signal\nsignal.raise_signal(signal.SIGTERM)"})
    assert not run([sys.executable, "-m", "torchpace", "compare"], tmp_path, 130).stderr


def test_a_full_disk_is_named_whichever_program_meets_it(project):
    project.configure(build_command=["cp lib.py /dev/full", "true {build_cache_dir}"])
    project.commit("Counter", counter(1))
    said = project.torchpace("compare", status=3, env={**os.environ, "LC_ALL": "C"}).stderr
    assert f"in {project.path}" in said
