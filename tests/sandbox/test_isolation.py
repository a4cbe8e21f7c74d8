"""Nothing that a side runs changes the user's files, keeps their secrets, or outlives torchpace."""

import hashlib
import os
import signal
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scratch import Scratch, alive, counter, wait_for
from torchpace.errors import UsageError
from torchpace.github import cache_keys
from torchpace.sandbox import guard, ignored
from torchpace.sandbox.secrets import MASK, Secrets

IGNORE = "/env\n/results\n/data\n/out\n/runs\n*.pt\n.env\n__pycache__\n"
SECRET = "xq7Lm2Vw9Rt4Zk8Bn3Hc"


@pytest.fixture(params=["namespace", "landlock", "none"])
def mechanism(request, monkeypatch):
    monkeypatch.setenv(guard.VARIABLE, request.param)
    try:
        return guard.mechanism()
    except UsageError as refusal:
        pytest.skip(str(refusal))


def state(*folders):
    """All but torchpace's own folder."""
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {
        path: path.is_file() and hashlib.sha256(path.read_bytes()).digest()
        for path in paths
        if not path.is_relative_to(folders[0] / "env")
    }


def tracked(project, body, **files):
    """Commits a benchmark whose value is what `body` returns, and edits a line that it runs."""
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    start = "import os, pathlib, shutil, subprocess, lib\n"
    start += "root = pathlib.Path(__file__).parents[1]\n"
    suite = f"{start}def track_it():\n    lib.f(); os.chdir(root)\n{lines}"
    sources = {"benchmarks/suite.py": suite, "lib.py": "def f(): return 1", ".gitignore": IGNORE}
    project.commit("Base", sources | files)
    project.write({"lib.py": "def f(): return 2"})


def many_files(folder):
    folder.mkdir(parents=True)
    for number in range(ignored.MOST_FILES + 1):
        (folder / f"{number}.txt").write_text("1")


def test_a_side_writes_and_deletes_in_a_checkout_of_its_own(project, tmp_path, mechanism):
    body = """
seen = len(open("best.pt").read()) + len(os.listdir("out")) + len(os.listdir("runs"))
subprocess.run("echo new > best.pt; echo new > runs/last.txt; echo >> lib.py", shell=True)
shutil.rmtree("out"); os.mkdir("out"); os.rename("out", "moved"); os.rename("moved", "out")
open(os.environ["ASV_ENV_DIR"] + "/left", "w").close()
subprocess.run("git branch -f exp && git push -qf origin exp", shell=True, check=True)
return seen
"""
    tracked(project, body)
    project.write({"best.pt": "three weeks", "out/a": "", "out/b": ""})
    Scratch(tmp_path).write({"scratch disk/first.txt": "kept"})
    (project.path / "runs").symlink_to(tmp_path / "scratch disk")
    before = state(project.path, tmp_path / "scratch disk")
    for _ in range(2):
        first_round = project.compare()[1]["track_it"]["pairs"][0]
        assert first_round == [[14, 14]]
    assert state(project.path, tmp_path / "scratch disk") == before
    assert not list((project.path / "env").rglob("left"))


def test_the_checkout_and_the_kept_builds_are_read_only_by_any_path(project, mechanism):
    if mechanism == "none":
        project.commit("Counter", counter(1))
        assert "cannot make your checkout read-only" in str(project.compare()[0]["notes"])
        return
    attempts = [
        'echo x > "$ASV_CONF_DIR/lib.py"',
        'rm "$ASV_CONF_DIR/best.pt"',
        'touch "$ASV_CONF_DIR/new"',
        'git -C "$ASV_CONF_DIR" branch exp',
        'echo x >> "$TORCHPACE_KEPT_BUILD/project/lib.py"',
    ]
    tracked(project, f"return sum(subprocess.call(text, shell=True) != 0 for text in {attempts})")
    project.configure(build_command=["sh -c '! touch \"$ASV_CONF_DIR/built\"' {build_cache_dir}"])
    project.write({"best.pt": "three weeks"})
    before = state(project.path)
    assert project.compare()[1]["track_it"]["head"] == len(attempts)
    assert state(project.path) == before


def test_data_too_large_to_copy_is_read_in_place_or_said_to_be_missing(project, mechanism):
    body = """
seen = sum(int(path.read_text()) for path in root.glob("data/*/*.txt"))
shutil.rmtree("data/train", ignore_errors=True)
return seen + os.path.exists("only_in_the_working_tree")
"""
    tracked(project, body)
    project.commit("Head")
    many_files(project.path / "data/train")
    project.write({"only_in_the_working_tree": ""})
    before = state(project.path)
    report, cases = project.compare("HEAD^", "HEAD")
    assert state(project.path) == before
    expected = 0 if mechanism == "none" else ignored.MOST_FILES + 1
    assert cases["track_it"]["pairs"][0] == [[expected, expected]]
    assert ("The sides lack all or part of data" in str(report["notes"])) == (mechanism == "none")
    if mechanism == "none":
        project.configure(shared_paths=["data"])
        assert project.compare("HEAD^", "HEAD")[1]["track_it"]["pairs"][0][0][0] > expected


@pytest.mark.parametrize("mechanism", ["namespace"], indirect=True)
@pytest.mark.parametrize("linked", [False, True])
def test_through_an_overlay_a_side_overwrites_a_large_file(project, tmp_path, mechanism, linked):
    tracked(project, 'size = os.path.getsize("data/m.pt")\nopen("data/m.pt", "w")\nreturn size')
    folder = tmp_path / "disk" if linked else project.path / "data"
    folder.mkdir()
    if linked:
        (project.path / "data").symlink_to(folder)
    with (folder / "m.pt").open("wb") as stream:
        stream.truncate(size := ignored.MOST_BYTES + 1)
    if not ignored.overlay.can_show(folder):
        pytest.skip("this file system takes no overlay")
    assert project.compare()[1]["track_it"]["pairs"][0] == [[size, size]]
    assert (folder / "m.pt").stat().st_size == size


def test_make_does_not_take_the_users_build_for_a_sides_own(project):
    rule = "out/n: n.txt\n\tmkdir -p out; cp n.txt out/n\n"
    body = 'subprocess.run("make", check=True)\nreturn int(open("out/n").read())'
    tracked(project, body, **{"Makefile": rule, "n.txt": "1"})
    project.write({"n.txt": "10"})
    project.compare()
    project.write({"out/n": "10"})
    case = project.compare()[1]["track_it"]
    assert (case["base"], round(case["head"])) == (1, 10)


def test_no_secret_is_reported_or_kept(project, tmp_path):
    tests = """
        import os, lib, pytest
        def test_f(): assert lib.f()
        def test_variable(): assert os.environ["HF_TOKEN"] * 9 == ""
        def test_file(): raise ValueError(open(".env").read())
        @pytest.mark.parametrize("key", [os.environ["HF_TOKEN"]])
        def test_named(key): assert lib.f()
    """
    project.git("rm", "-r", "benchmarks")
    files = {"tests/test_it.py": tests, "lib.py": "def f(): return 1", ".gitignore": IGNORE}
    project.commit("Base", files)
    project.write({".env": f'\ufeff# Keys\r\nAPI_KEY="{SECRET[::-1]}"\r\n'})
    done = project.torchpace(
        *("compare", "--tests=tests", "--all", "--budget=0", "--floor=900%", "--threshold=999%"),
        *(f"--head-env=MY_PASSWORD={SECRET.lower()}", "--json", tmp_path / "out.json"),
        env={**os.environ, "HF_TOKEN": SECRET},
    )
    assert f'API_KEY="{MASK}"' in done.stdout
    kept = (path for path in (project.path / "env").rglob("*") if path.is_file())
    texts = [done.stdout.encode(), done.stderr.encode(), (tmp_path / "out.json").read_bytes()]
    texts += (path.read_bytes() for path in kept if not path.is_symlink())
    for secret in (SECRET, SECRET[::-1], SECRET.lower()):
        assert not [text for text in texts if secret[:8].encode() in text]


@given(st.integers(0, 12), st.integers(8, 20), st.text("-: '", max_size=3))
def test_any_long_part_of_a_secret_is_masked(start, length, around):
    part = SECRET[start : start + length]
    assert Secrets({"WANDB_API_KEY": SECRET}).in_text(around + part) == around + MASK


def test_what_only_looks_like_a_secret_is_not_masked():
    harmless = {"TOKENIZERS_PARALLELISM": "disabled", "MONKEY": "banana", "SSH_KEY": sys.executable}
    secrets = Secrets({**harmless, "DB_PASSWORD": "postgres", "INDEX": "https://me:s3cr3t@host"})
    assert secrets.in_text(list(harmless.values())) == list(harmless.values())
    assert secrets.in_text("postgres at me:s3cr3t@host") == f"{MASK} at me:{MASK}@host"
    assert secrets.in_names("postgres") == "postgres"


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux lets a process adopt orphans")
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_torchpace_even_in_a_session_of_its_own(project, tmp_path, ending):
    pids = tmp_path / "pids"
    daemon = f"setsid env -i sleep 600 & echo $! >> {pids}"
    tracked(project, f"os.system({daemon!r})\nos.system('sleep {600 if ending else 0}')\nreturn 1")
    process = project.start("compare")
    wait_for(lambda: pids.exists() and len(pids.read_text().split()) >= 2)
    if ending:
        process.send_signal(ending)
    process.wait()
    left = [
        psutil.Process(int(pid)) for pid in pids.read_text().split() if psutil.pid_exists(int(pid))
    ]
    assert ending == signal.SIGKILL or not left
    wait_for(lambda: not alive(left))


def test_a_push_gives_a_new_key_to_the_records_and_not_to_the_environments(project):
    environments, work = project.path / "env", project.path / "env/torchpace/work"
    project.commit("Base", counter(1))
    restored, saved = ["", ""], []
    for value in (1, 2):
        project.commit("Push", {"lib.py": f"N = 1\nUNUSED = {value}"})
        project.compare("HEAD^", "HEAD")
        keys = [
            cache_keys.environments_key(environments, "k-", restored[0]),
            cache_keys.work_key(work, "k-", restored[1]),
        ]
        saved.append(list(map(bool, keys)))
        restored = keys
    assert saved == [[True, True], [False, True]]
