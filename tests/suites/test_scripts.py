"""Scripts that are judged by the step, on the CPU and on a simulated GPU."""

import sys

import pytest

from libraries import library

TRAIN = """
    import sys, torch
    device, width = sys.argv[1], int(sys.argv[2])
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Linear(width, width))
    model = torch.compile(model.to(device), disable=device == "cpu")
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        total = 0
        for _ in range(8):
            with torch.autocast(device, torch.float16, enabled=device == "cuda"):
                loss = model(torch.ones(4 * width, width, device=device)).square().mean()
            loss.backward()
        optimiser.step()
        optimiser.zero_grad()
"""
KEPT = (
    "            loss.backward()\n",
    "            total = total + loss\n        total.backward()\n",
)
ON_CPU = "--command=python train.py cpu 64", "--steps=3", "--python", sys.executable
ON_GPU = "--command=python train.py cuda 8192", "--steps=2", "--python", sys.executable


@pytest.fixture
def project(tmp_path):
    return library(tmp_path / "app", {"train.py": TRAIN})


def errors(data):
    return {f["kind"]: f for f in data["findings"] if f["severity"] == "error"}


@pytest.mark.slow
def test_an_endless_script_is_stopped_and_its_warm_step_is_judged(project):
    project.write({"train.py": TRAIN.replace(*KEPT) + "        __import__('time').sleep(0.05)\n"})
    data, cases = project.compare(*ON_CPU, status=1)
    assert errors(data).keys() >= {"time", "peak_bytes"}
    assert min(cases["time_step(python train.py cpu 64)"]["before_steps"]) > 0


@pytest.mark.slow
def test_time_in_only_some_steps_is_judged_too(project):
    script = TRAIN.replace("while True:", "for step in range(100):")
    script += "        __import__('time').sleep(0.02 + {} * (step == 8))\n"
    project.commit("Count", {"train.py": script.format(0)})
    project.write({"train.py": script.format(0.3)})
    data, _ = project.compare(ON_CPU[0], "--steps=12", *ON_CPU[2:], status=1)
    assert "time" in errors(data)


@pytest.mark.slow
def test_twice_as_many_waits_fail(project):
    project.commit("Log", {"train.py": TRAIN.replace("backward()", "backward(), loss.item()")})
    project.write({"train.py": TRAIN.replace("backward()", "backward(), loss.item(), loss.item()")})
    data, _ = project.compare(*ON_GPU, "--gpu=a100", status=1)
    assert "8 → 16" in errors(data)["synchronisations"]["message"]


def test_no_steps_runs_a_command_whole_whatever_the_config_says(project):
    project.commit("Configure", {"pyproject.toml": "[tool.torchpace]\nsteps = 3"})
    options = "--command=true | true", *ON_CPU[2:]
    assert "--steps 0" in project.torchpace("compare", *options, status=2).stderr
    _, cases = project.compare(*options, "--steps=0")
    assert "time_run(true | true)" in cases


def test_a_forecast_names_each_cause_at_its_line_and_what_does_not_fit(project):
    script = TRAIN.replace("fused=True", "").replace('enabled=device == "cuda"', "enabled=False")
    script = script.replace(*KEPT).replace("total + loss", "total + loss + 0 * loss.item()")
    project.write({"train.py": script})
    data, cases = project.compare(*ON_GPU, "--gpu=T4", status=1)
    found = errors(data)
    assert "dtype float16 → float32" in found["gpu_seconds"]["message"]
    assert "does not fit" in found["gpu_bytes"]["message"]
    assert "optimiser state 1.00 GiB" in found["gpu_bytes"]["message"]
    assert "0 → 8 at train.py:12" in found["synchronisations"]["message"]
    assert "AdamW is not fused at train.py:14" in found["slow_calls"]["message"]
    assert not any(case["pairs"] for case in cases.values() if case["metric"] == "time")
    notes = " ".join(data["notes"])
    assert "Not modelled: a region under torch.compile" in notes
    assert "not computed, at train.py:12" in notes


@pytest.mark.slow
def test_work_in_only_some_steps_is_forecast_too(project):
    counted = TRAIN.replace("while True:", "for step in range(100):")
    project.commit("Count", {"train.py": counted})
    project.write({"train.py": counted.replace("range(8)", "range(80 if step == 2 else 8)")})
    data, _ = project.compare(ON_GPU[0], "--steps=5", *ON_GPU[2:], "--gpu=a100", status=1)
    assert "gpu_seconds" in errors(data)


@pytest.mark.slow
def test_time_outside_torch_is_not_taken_for_free(project):
    project.write({"train.py": TRAIN + "        __import__('time').sleep(2)\n"})
    data, _ = project.compare(*ON_GPU, "--gpu=a100", status=3)
    assert "more outside torch's operators" in errors(data)["not_judged"]["message"]


@pytest.mark.slow
def test_without_a_gpu_a_script_that_needs_one_gets_the_hint(project):
    project.write({"train.py": TRAIN.replace("range(8)", "range(9)")})
    report = project.torchpace("compare", *ON_GPU, status=3).stdout
    assert "needs CUDA" in report
    assert "(train.py:5)" in report


@pytest.mark.slow
def test_a_script_that_stays_on_the_host_has_no_forecast_and_so_no_verdict(project):
    project.write({"train.py": TRAIN.replace("range(8)", "range(80)")})
    assert (
        "no tensor on the GPU" in project.torchpace("compare", *ON_CPU, "--gpu=l4", status=3).stdout
    )


@pytest.mark.slow
def test_forecasts_have_a_history_of_their_own_on_a_gpu_that_the_config_adds(project):
    config = """
        [tool.torchpace]
        commands = ["python train.py cuda 4096"]
        steps = 2
        [tool.torchpace.gpus.mine]
        memory_gib = 8
        bandwidth_gb_s = 100
        capability = [8, 0]
        tflops = { float64 = 1, float32 = 1, tf32 = 1, float16 = 1 }
    """
    project.commit("Configure", {"pyproject.toml": config})
    project.torchpace("run", "--gpu=mine", "--python", sys.executable)
    stored = project.stored("--gpu=mine")
    # Eight passes of five products, each of 2 × 4 × 4096³ FLOPs, at most at the peak rate.
    seconds = stored["time_step:gpu_seconds(python train.py cuda 4096)"]["value"]
    assert 22 < seconds < 30
    project.torchpace("publish", "--gpu=mine", "--asv-pages=never")
    assert "forecast" in (project.path / ".asv/html-forecast-mine/index.html").read_text()
    assert not (project.path / ".asv/results").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tests=.", "--steps=3"], "--steps is for a script"),
        (["--command=python a.py | tee log", "--steps=3"], "one Python program"),
        (["--command=torchrun a.py", "--steps=3"], "starts with python"),
        (["--command=OMP_NUM_THREADS=4 python a.py", "--steps=3"], "for torchpace itself"),
        (["--command=python a.py", "--steps=1"], "at least 2"),
        (["--command=python a.py", "--gpu=a1000"], "--gpu takes t4, l4"),
    ],
)
def test_what_cannot_be_done_is_refused(project, arguments, cause):
    assert cause in project.torchpace("compare", *arguments, status=2).stderr
