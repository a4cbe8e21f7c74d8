"""Publishes 3,000 commits of 150 anchored cases: the first time, and after one more commit."""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import shell
from torchpace import cases
from torchpace.asvlib import results
from torchpace.checkout.git import Repository
from torchpace.measure.hardware import hardware
from torchpace.store import sidecar
from torchpace.store.store import Store

COMMITS, BENCHMARKS, VARIANTS = 3000, 30, 5


def fill(folder: Path) -> None:
    shell.plain_project(folder, "")
    stream = "reset refs/heads/main\nfrom refs/heads/main^0\n" + "".join(
        f"commit refs/heads/main\ncommitter a <> {1_600_000_000 + 3600 * n} +0000\ndata"
        f" <<.\nCommit {n}\n.\n"
        for n in range(COMMITS)
    )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream.encode(), check=True)
    axis = [repr(f"variant{number}") for number in range(VARIANTS)]
    shared = {
        "type": "time",
        "unit": "seconds",
        "version": "1",
        "code": "",
        "params": [axis],
        "param_names": ["variant"],
    }
    suite = [{"name": f"workload{n % 5}.Suite.time_{n}", **shared} for n in range(BENCHMARKS)]
    store = Store(folder / "results", print)
    store.save_benchmarks("quick", suite)
    for path in (store.folder / "box", store.folder / sidecar.FOLDER / "box"):
        path.mkdir(parents=True)
    (store.folder / "box" / "machine.json").write_text(results.machine_json({"machine": "box"}))
    chance = random.Random(0)
    steps = {case: chance.randrange(3 * COMMITS) for case in cases.expand(suite)}
    commits = Repository(folder).commits("main")[1:]
    for number, commit in enumerate(commits):
        result = results.ResultFile(commit.hash, "env", commit.date, {"machine": "box"}, "3.11", {})
        record = sidecar.Sidecar(commit=commit.hash, runs=[sidecar.RunSetup(hardware=hardware())])
        ratios = record.anchors.setdefault(commits[0].hash, {})
        for case, step in steps.items():
            level = 1.08 if number >= step else 1.0
            value = 0.004 * level * chance.lognormvariate(0, 0.15)
            row = result.rows.setdefault(case.name, results.Row([axis], "1", {}, commit.date))
            row.cells[case.values] = {
                "result": value,
                "stats_ci_99_a": 0.95 * value,
                "stats_ci_99_b": 1.05 * value,
            }
            record.cases[case.key] = sidecar.CaseRecord(status="ok", version="1", run=0)
            ratio = level * chance.lognormvariate(0, 0.007)
            ratios[case.key] = sidecar.Anchored(
                ratio=ratio,
                interval=(ratio / 1.018, ratio * 1.018),
                version="1",
                measured_at=number,
            )
        (store.folder / result.place).write_text(result.to_json())
        sidecar.path(store.folder, result.place).write_text(record.to_json())
    print(f"{sum(step < COMMITS for step in steps.values())} steps planted")


def publish(project: Path, what: str, *arguments: str) -> None:
    print("{}: {:.1f} s, {:.0f} MiB".format(what, *shell.timed(project, *arguments)), flush=True)


def site(project: Path) -> dict[Path, bytes]:
    """Our own pages."""
    paths = (path for path in (project / "html").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if project / "html/asv" not in path.parents}


def main(project: Path) -> None:
    if not project.exists():
        fill(project)
    publish(project, "asv publish alone", "asv", "publish")
    newest = next((project / "results").glob(f"box/{Repository(project).resolve('main')[:8]}*"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        shutil.move(newest, scratch)
        try:
            publish(project, "the first time", "torchpace", "publish")
        finally:
            shutil.move(Path(scratch, newest.name), newest)
        # Each of the three finds what the first time left.
        shutil.copytree(f"{scratch}/cache", f"{scratch}/first")
        for choice in ("always", "1d", "never"):
            shutil.copytree(f"{scratch}/first", f"{scratch}/cache", dirs_exist_ok=True)
            flag = f"--asv-pages={choice}"
            publish(project, f"one commit later, {flag}", "torchpace", "publish", flag)
        incremental = site(project)
        shutil.rmtree(f"{scratch}/cache")
        publish(project, "from nothing, --asv-pages=never", "torchpace", "publish", flag)
    print(f"the same site as from nothing: {incremental == site(project)}")
    front = (project / "html" / "index.html").read_bytes()
    steps = re.search(rb"(\d+) steps, better or worse", front)
    print(f"front page: {len(front) / 1e3:.0f} kB, {int(steps[1]) if steps else 0} steps")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
