"""macOS, MPS and XPU, as far as standing in for their answers can show them."""

import json
import os
import resource
import sys
import time

import pytest
import torch

from scratch import run
from torchpace import kit
from torchpace.worker import system

AS_MACOS = """if True:
    import os, platform, psutil, sys
    from torchpace.cli import main
    from torchpace.worker import timing
    psutil.LINUX, psutil.MACOS, timing.STATISTICS = False, True, "/absent"
    platform.libc_ver, sys.modules["inotify_simple"] = lambda: ("", ""), None
    vars(os).pop("sched_setaffinity", None)
    main()
"""


@pytest.mark.slow
def test_without_linuxs_protections_a_changed_data_file_fails_and_the_report_says_so(project):
    suite = """
        import os, lib
        imported_by = os.getpid()
        def track_n():
            assert imported_by == os.getpid()
            return int(open(os.path.join(os.path.dirname(lib.__file__), "n.txt")).read())
        track_n.better = "lower"
    """
    project.commit("Data", {"benchmarks/suite.py": suite, "n.txt": "100"})
    project.write({"n.txt": "150"})
    output = project.path.parent / "comparison.json"
    run([sys.executable, "-c", AS_MACOS, "compare", "--json", output], project.path, status=1)
    found = json.loads(output.read_text())
    assert [(case["verdict"], case["ratio"]) for case in found["cases"]] == [("larger", 1.5)]
    (note,) = (note for note in found["notes"] if "lacks some protections" in note)
    for lack in ("waiting for a core", "one core", "allocator", "opened files"):
        assert lack in note


def test_memory_is_in_bytes_on_this_system_and_on_macos(monkeypatch):
    before, held = system.heap_bytes(), bytearray(8 << 20)
    assert system.heap_bytes() - before == pytest.approx(len(held), rel=0.1)
    usage = resource.struct_rusage([0, 0, 1 << 20, *[0] * 13])
    monkeypatch.setattr(resource, "getrusage", lambda _: usage)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert system.pages()[1] * 4096 == 1 << 20


def test_macos_tells_its_free_memory_by_vm_stat(tmp_path, monkeypatch):
    told = "(page size of 16384 bytes)\nPages free:  40.\nPages active:  900.\nPages inactive:  24."
    (tmp_path / "vm_stat").write_text(f"#!/bin/sh\necho '{told}'")
    (tmp_path / "vm_stat").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert kit._free_bytes("cpu") == kit._free_bytes("mps") == 1 << 20


@pytest.fixture
def gpu(request, monkeypatch):
    backend = getattr(torch, request.param)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda: torch.device(request.param)
    )
    monkeypatch.setattr(kit, "_current", None)
    monkeypatch.setattr(backend, "device_count", lambda: 1)
    monkeypatch.setattr(backend, "manual_seed", lambda _: None)
    monkeypatch.setattr(kit, "ACCELERATOR", kit._built_for())
    return backend


@pytest.mark.parametrize(("gpu", "given"), [("mps", ()), ("xpu", (0,))], indirect=["gpu"])
def test_the_timer_waits_for_the_gpu_that_torch_was_built_for(gpu, given, monkeypatch):
    waited, benchmark = [], kit.Benchmark()
    monkeypatch.setattr(gpu, "synchronize", lambda *arguments: waited.append(arguments))
    benchmark.setup()
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    benchmark.timer()
    assert waited == [given]
    with pytest.raises(kit.Skip, match="no GPU"):
        kit.needs("cuda")


@pytest.mark.parametrize("gpu", ["mps"], indirect=True)
def test_mps_has_no_peak_and_gets_none_made_up(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "current_allocated_memory", lambda: 0)
    assert kit.device_timer() is time.perf_counter
    monkeypatch.setattr(gpu, "current_allocated_memory", lambda: 512)
    assert (kit.device_in_use(), kit.device_bytes()) == ("mps", 512)
    with pytest.raises(RuntimeError, match="no peak of the memory on mps"):
        kit.peak_bytes(list)
