"""What would differ between two sides for other reasons than their code is kept out."""

import os
import platform
import sys

import numpy as np
import pytest

import torchpace
from torchpace.calibration.neighbour import busy_neighbours

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the controls are Linux's")


def first_readings(project, suite, **options):
    project.commit("Suite", {"benchmarks/suite.py": suite})
    result = torchpace.Project(project.path).compare(measure_all=True, budget=0, **options)
    return {case.name.removeprefix("suite."): case.base for case in result.cases}


@pytest.fixture
def crowded_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with busy_neighbours():
        yield
    os.sched_setaffinity(0, cores)


@pytest.mark.slow
def test_waiting_for_the_core_is_left_out_and_sleeping_is_not(project, crowded_core, tmp_path):
    suite = f"""
        import time
        def logged(name, work):
            wall, busy = time.perf_counter(), time.thread_time()
            work(busy + 0.03)
            with open({str(tmp_path)!r} + "/" + name, "a") as log:
                print(time.perf_counter() - wall, time.thread_time() - busy, file=log)
        def spin(end):
            while time.thread_time() < end: pass
        def time_spin(): logged("spin", spin)
        def time_sleep(): logged("sleep", lambda _: time.sleep(0.03))
    """
    found = first_readings(project, suite)
    # Each reading is held against the two clocks that the benchmark itself read.
    for name, nearest in (("spin", 1), ("sleep", 0)):
        clocks = np.median(np.loadtxt(tmp_path / name), axis=0)
        assert np.abs(np.log(clocks / found[f"time_{name}"])).argmin() == nearest


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is steadied")
@pytest.mark.parametrize(("allocator", "kept"), [("steady", True), ("stock", False)])
def test_the_heap_keeps_freed_memory_only_while_timing(project, allocator, kept):
    suite = """
        import clock
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        def track_kept():
            before = resident()
            b"x" * (64 << 20)
            return 1 + (resident() - before > 32 << 20)
        def time_kept(): clock.now += track_kept()
        time_kept.timer, time_kept.warmup_time = clock.read, 0
        time_kept.number = time_kept.repeat = 1
    """
    found = first_readings(project, suite, allocator=allocator)
    assert found == {"time_kept": 1 + kept, "track_kept": 1}


def test_pages_that_a_file_backs_are_left_out_of_peak_memory(project, tmp_path):
    size = 64 << 20
    (tmp_path / "library").write_bytes(bytes(size))
    suite = f"""
        import mmap
        held = []
        def peakmem_nothing(): pass
        def peakmem_heap(): held.append(b"x" * {size})
        def peakmem_file():
            with open({str(tmp_path / "library")!r}, "rb") as file:
                held.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
            held[0].find(b"x")
    """
    found = first_readings(project, suite)
    grown = {
        name: round((value - found["peakmem_nothing"]) / size) for name, value in found.items()
    }
    assert grown == {"peakmem_nothing": 0, "peakmem_heap": 1, "peakmem_file": 0}
