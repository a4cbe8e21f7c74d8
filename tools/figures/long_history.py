"""Publishes 3,000 commits of 150 anchored cases, with asv alone and with torchpace."""

import random
import subprocess
import sys
from pathlib import Path

from figures import shell
from torchpace import cases
from torchpace.asvlib import results
from torchpace.checkout.git import Repository
from torchpace.history import sidecar
from torchpace.history.store import Store
from torchpace.measure.hardware import hardware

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
        record = sidecar.Sidecar(commit=commit.hash, runs=[sidecar.Run(hardware=hardware())])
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


if __name__ == "__main__":
    project = Path(sys.argv[1])
    if not project.exists():
        fill(project)
    for tool in ("asv", "torchpace"):
        print(
            "{} publish: {:.0f} s, {:.0f} MiB".format(tool, *shell.timed(project, tool, "publish"))
        )
    front = (project / "html" / "index.html").read_bytes()
    print(f"front page: {len(front) / 1e3:.0f} kB, {front.count(b'>paired<')} paired steps")
