"""What can be shown of the CUDA paths without a GPU, by standing in for torch's answers."""

import os
import sys
import time
import types

import pytest
import torch
from torch.autograd import DeviceType

from scratch import ROOT, as_side, run
from torchpace import kit
from torchpace.worker.probes import operators
from torchpace.worker.probes.counts import Counts
from torchpace.worker.probes.modules import Modules
from torchpace.worker.probes.places import Places

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these stand in for a GPU")

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update"


@pytest.fixture
def gpu_machine(monkeypatch):
    """As NVML shows one, whatever its driver."""
    monkeypatch.setattr(kit, "_current", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def starting_cuda_raises(monkeypatch, message):
    starts = []

    def start():
        starts.append(1)
        raise RuntimeError(message)

    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    return starts


@pytest.mark.usefixtures("gpu_machine")
@pytest.mark.parametrize("gpus", [1, 2])
def test_a_gpu_that_is_counted_but_unusable_skips(monkeypatch, gpus):
    starts = starting_cuda_raises(monkeypatch, OLD_DRIVER)
    with pytest.raises(kit.Skip, match=r"too old \(found version 11040\)$"):
        kit.needs("cuda", gpus=gpus)
    # Ranks are forked later, so for them this process must not have started CUDA.
    assert len(starts) == (gpus == 1)
    monkeypatch.setattr(torch, "ones", lambda *_, device: None)
    kit.needs("cuda", gpus=gpus)
    with pytest.raises(kit.Skip, match="needs 3 GPUs"):
        kit.needs("cuda", gpus=3)


@pytest.mark.usefixtures("gpu_machine")
def test_cuda_lost_to_a_fork_is_a_failure_and_no_skip(monkeypatch):
    starting_cuda_raises(monkeypatch, "Cannot re-initialize CUDA in forked subprocess.")
    with pytest.raises(RuntimeError, match="forked") as raised:
        kit.needs("cuda")
    assert not isinstance(raised.value, kit.Skip)


@pytest.mark.usefixtures("gpu_machine")
@pytest.mark.parametrize(
    ("params", "waits"), [((), True), (("cpu", "cuda:0"), True), (("cpu",), False)]
)
def test_the_timer_waits_unless_the_case_is_the_cpus(monkeypatch, params, waits):
    waited = []
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda gpu: gpu == 1, raising=False)
    benchmark = kit.Benchmark()
    benchmark.setup(*params)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    benchmark.timer()
    # The worker knows perf_counter by its identity, and takes queueing out of its readings.
    assert (waited, benchmark.timer is time.perf_counter) == ([1] * waits, not waits)


@pytest.mark.usefixtures("gpu_machine")
def test_cuda_that_has_started_and_holds_no_tensor_leaves_a_case_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda gpu: True, raising=False)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda gpu: 0)
    assert kit.device_in_use() == "cpu"
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda gpu: 512 * gpu)
    assert kit.device_in_use() == "cuda"


def test_in_nvidias_container_the_cpus_ranks_stay_off_the_gpu_and_tf32_is_off(tmp_path):
    code = """if True:
        import os, torch
        from benchmarks import metrics
        visible = lambda: int(os.environ.get("CUDA_VISIBLE_DEVICES") != "")
        torch.cuda.device_count, torch.cuda.is_available = visible, lambda: bool(visible())
        os.sched_getaffinity, os.sched_setaffinity = lambda _: {0, 1}, lambda *_: None
        print(torch.backends.cuda.matmul.allow_tf32)
        case = metrics.Distributed()
        case.setup("accuracy", "cpu", "cpu", 2)
        case.teardown()
        print(torch.backends.cuda.matmul.allow_tf32, metrics.ignite.distributed.device())
    """
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    output = run([sys.executable, "-c", code], tmp_path, env=variables).stdout
    assert output.split() == ["True", "False", "cpu"]


def event(name, device, start, seconds, launcher=None):
    """A kernel or a call of the runtime, which the profiler links to the innermost operator."""
    duration = round(seconds * 1e9)
    fields = {
        "name": name,
        "device_type": device,
        "start_ns": start,
        "end_ns": start + duration,
        "duration_ns": duration,
        "start_thread_id": 99,
        "correlation_id": 1,
        "sequence_nr": -1,
        "nbytes": 0,
        "linked_correlation_id": launcher.correlation_id() if launcher else 0,
        "is_user_annotation": name == "region",
    }
    return types.SimpleNamespace(**{key: lambda v=value: v for key, value in fields.items()})


def test_operators_weigh_what_their_kernels_do_and_only_the_codes_waits_count(
    tmp_path, monkeypatch
):
    x = torch.ones(8, 8)

    def call():
        y = x @ x
        with torch.autograd.profiler.record_function("region"):
            pass
        return y.sum().item()

    def record(marked):
        real = kit.events(marked, record_shapes=True)
        names = "aten::mm", "aten::sum", "region", "aten::_local_scalar_dense"
        mm, total, region, read = (next(e for e in real if e.name() == name) for name in names)
        end = real[-1].end_ns()
        added = [
            event("sgemm", DeviceType.CUDA, end + 1, 3, mm),
            event("reduce", DeviceType.CUDA, end + 2, 1, total),
            event("region", DeviceType.CUDA, end + 3, 2, region),
            event("triton_poi_0", DeviceType.CUDA, end + 3, 2, region),
            event("cudaStreamSynchronize", DeviceType.CPU, read.start_ns() + 1, 1e-9, read),
            # The profiler waits for the GPU as it stops.
            event("cudaDeviceSynchronize", DeviceType.CPU, end + 4, 5),
        ]
        return sorted([*real, *added], key=lambda one: (one.start_ns(), -one.end_ns()))

    as_side(monkeypatch, tmp_path)
    marked = operators.LineMarks(Places(str(ROOT / "tests")), Modules())
    totals = operators.Totals(Counts())
    totals.add(operators.Recording(record(lambda: marked.run(call)), marked), [], "cuda")
    profile = totals.profile()
    seconds = {row["name"]: round(row["seconds"]) for row in profile["operators"]}
    assert seconds == {"aten::matmul": 3, "aten::sum": 1, "aten::item": 0, "triton_poi_0": 2}
    assert [one["amount"] for one in profile["synchronisations"]] == [1]
