"""Small real asv projects, and torchpace run on them as a user would."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil

from torchpace.worker import origins

ROOT = Path(__file__).parents[2]

CONFIG = {
    "version": 1,
    "project": "demo",
    "repo": ".",
    "environment_type": "existing",
    "build_command": [],
}

# The benchmarks' timer reads a clock that only `spend` moves, so verdicts do not depend on how
# busy the test machine is. Each process has a bias of its own, as real ones do.
CLOCK = """
    import os, random
    now = 0.0
    def read():
        return now
    def spend(seconds):
        global now
        now += seconds * random.Random(os.getpid()).lognormvariate(0, 0.002)
"""
SUITE = """
    import clock, lib
    class Work:
        version = "1"
        params = ["a", "b"]
        param_names = ["kind"]
        warmup_time, number, repeat = 0, 1, 12
        timer = staticmethod(clock.read)
        def time_it(self, kind):
            clock.spend(lib.COST[kind])
"""


def costs(a=1.0, b=1.0):
    return {"lib.py": f"COST = {{'a': {a / 1000}, 'b': {b / 1000}}}"}


def counter(value):
    """A gated count, which is decided in the fewest rounds."""
    suite = 'import lib\ndef track_n(): return lib.N\ntrack_n.better = "lower"'
    return {"lib.py": f"N = {value}", "benchmarks/suite.py": suite}


def run(command, cwd, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=800, **options
    )
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


# Importing takes a second, and the tests run hundreds of commands. So each is the real command line
# in a process of its own, but forked from one that has done the importing.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "mpmath",
        "torchpace.cli.subcommands",
        "torchpace.cli.workflow",
        "torchpace.project.comparing",
        "torchpace.history.run",
        "torchpace.project.api",
        "torchpace.site.publish",
        "torchpace.store.lookup",
    ]
)


def _command_line(arguments, cwd, variables, outputs):
    from torchpace.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["torchpace", *arguments]
    main()


class Scratch:
    def __init__(self, path):
        self.path = path
        self.results = path / "results"

    @classmethod
    def create(cls, path, **config):
        path.mkdir(parents=True)
        scratch = cls(path)
        scratch.git("init", "--initial-branch=main")
        scratch.configure(**config)
        suite = {"benchmarks/__init__.py": "", "benchmarks/suite.py": SUITE}
        ignore = {".gitignore": "/env\n/results*\n/html\n/explain\n__pycache__\n"}
        scratch.commit("Start", {"clock.py": CLOCK, **suite, **ignore, **costs()})
        return scratch

    def configure(self, **config):
        self.write({"asv.conf.json": json.dumps({**CONFIG, **config}, indent=2)})

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def git(self, *arguments):
        return run(["git", *arguments], self.path).stdout.strip()

    def commit(self, subject, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def torchpace(self, *arguments, status=0, env=None):
        arguments = list(map(str, arguments))
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "out"), Path(folder, "err")
            given = arguments, self.path, dict(env or os.environ), outputs
            process = FORKS.Process(target=_command_line, args=given)
            process.start()
            process.join(800)
            process.kill()
            out, err = (path.read_text(encoding="utf-8") for path in outputs)
        assert status in (process.exitcode, None), f"{arguments}\n{out}\n{err}"
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, process.exitcode, out, err)

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "torchpace", *arguments],
            cwd=self.path,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Tests that run as a shell's background job inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def compare(self, *arguments, status=0):
        """The JSON, and its cases by label without the module's name."""
        output = self.path.parent / "comparison.json"
        self.torchpace("compare", *arguments, "--json", output, status=status)
        data = strict_json(output.read_text(encoding="utf-8"))
        return data, {_short(case): case for case in data["cases"]}

    def stored(self, *arguments):
        """The rows of `report`, by label without the module's name."""
        report = strict_json(self.torchpace("report", *arguments, "--format", "json").stdout)
        return {_short(row): row for results in report["results"] for row in results["rows"]}


def _short(case):
    values = ", ".join(map(str, case["params"].values()))
    return (case["name"].partition(".")[2] or case["name"]) + (f"({values})" if values else "")


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


def as_side(monkeypatch, root):
    """Tell the worker's modules, in this process, that the project is imported from `root`."""
    for name in ("ASV_ENV_DIR", "TORCHPACE_KEPT_BUILD", "TORCHPACE_ROOT"):
        monkeypatch.setenv(name, str(root))
    monkeypatch.setenv("TORCHPACE_TREE", str(root / "tree"))
    monkeypatch.setenv("TORCHPACE_REPOSITORY", str(root / "checkout"))
    origins.folders.cache_clear()
