"""CUDA code on a CPU build of torch."""

import json
import os
import sys

import torch

from scratch import ROOT, run
from torchpace.worker.probes import work

STEP = """
def step(model, x):
    model.zero_grad()
    model(x).square().mean().backward()
def build(torch, device):
    layers = [torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 512)]
    return torch.nn.Sequential(*layers).to(device), torch.ones(2048, 512, device=device)
"""
SIMULATED = """
from figures import simulation
simulation.install("a100")
import json, torch
model, x = build(torch, "cuda")
print(json.dumps(simulation.ledger_of(lambda: step(model, x)).counts()))
"""
WITH_FIGURES = {**os.environ, "PYTHONPATH": str(ROOT / "tools")}


def test_torch_behaves_as_it_does_on_a_gpu(tmp_path):
    tests = ROOT / "tests/worker/on_a_simulated_gpu.py"
    options = "--noconftest", "--disable-plugin-autoload", "-pno:cacheprovider", "-c", os.devnull
    run([sys.executable, "-m", "pytest", *options, tests], tmp_path, env=WITH_FIGURES)


def test_peak_bytes_are_those_of_a_real_run_but_for_the_allocators_rounding(tmp_path):
    done = run([sys.executable, "-c", STEP + SIMULATED], tmp_path, env=WITH_FIGURES)
    exec(STEP, names := {})
    model, x = names["build"](torch, "cpu")
    real = work.record(lambda: names["step"](model, x))["counts"]
    assert 0 <= json.loads(done.stdout)["peak_bytes"] - real["peak_bytes"] <= 2 * 512
