"""The one recorder of work: what a call does, in numbers that are the same on any machine."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .. import gpu, seeding, system, timing
from ..compat import torch
from ..failures import in_words
from ..protocol import Retained, Work
from . import dynamo, operators, stacks, tracing, waits
from .chunks import ChunkedProfiler
from .counts import Counts
from .modules import Modules
from .places import Places

# Runs `setup` again, and gives the call.
Fresh = Callable[[], Callable[[], object]]

# The operators of a longer call are all counted, but only so many get their lines and shapes.
MOST_PLACED = 50_000
# Past so many bytes of tensors, garbage is collected during the call too.
_MOST_UNCOLLECTED = 1 << 30
# A call that takes longer than this is warmed up less.
_SLOW_SECONDS = 0.5
# Python says how many small objects there are, and not how large.
_SMALL_OBJECT_BYTES = 48


def record(
    call: Callable[[], object],
    places: Places | None = None,
    cold: bool = False,
    bytes_only: bool = False,
) -> Work:
    """With `places`, it also gives a profile. A `cold` call may be the first to use the GPU."""
    with recording(places, cold, bytes_only=bytes_only) as work:
        call()
    return work


def of_fresh(fresh: Fresh, places: Places | None = None) -> Work:
    """Of a call that can be made again."""
    return with_peak(record(fresh(), places), lambda: record(fresh(), bytes_only=True)["counts"])


def with_peak(work: Work, bytes_only: Callable[[], Mapping[str, int]]) -> Work:
    """Where the work lacks its peak, takes that from the counts of another run."""
    if work.get("held_back") and (peak := bytes_only().get("peak_bytes")) is not None:
        work["counts"]["peak_bytes"] = work.get("profile", {})["peak_bytes"] = peak
    return work


@contextlib.contextmanager
def recording(
    places: Places | None = None, cold: bool = False, midway: bool = False, bytes_only: bool = False
) -> Iterator[Work]:
    """What this gives is filled in as the block ends. `midway`, running frames get lines too."""
    work = Work(counts={})
    if not torch.loaded():
        with tracing.counting_processes() as started:
            yield work
        work["counts"] = {"processes": len(started)} if started or cold else {}
        return
    torch.require_supported()
    if gpu.is_simulated():
        from ..gpu import ledger

        with _collecting_at_end(lambda: ledger.recording(work, places)):
            yield work
        return
    cuda = torch.loaded().cuda.is_available() if cold else torch.kit().device_in_use() == "cuda"
    recorder = _Recorder(places, cuda, midway, bytes_only)
    with tracing.counting_processes() as started, _collecting_at_end(recorder.running):
        yield work
    work.update(recorder.result())
    work["counts"] |= {**_compiled(), "processes": len(started)}


@contextlib.contextmanager
def _collecting_at_end(
    running: Callable[[], contextlib.AbstractContextManager[None]],
) -> Iterator[None]:
    """When the collector runs by itself is a matter of chance, and would move the peak."""
    was_on = gc.isenabled()
    gc.collect(1)
    gc.disable()
    try:
        with running():
            yield
            gc.collect(1)
    finally:
        if was_on:
            gc.enable()


def of_warm_call(fresh: Fresh, places: Places | None) -> Work:
    """Of a case that has made its first call, and can make more."""
    if not torch.loaded():
        return {"counts": {}}
    if gpu.is_simulated():
        seeding.seed()
        return record(fresh(), places)
    # Profilers do not nest, so first see whether the case runs one.
    start = timing.now()
    with torch.overheard() as profilers:
        fresh()()
    # TorchScript optimises only after its second call.
    if timing.now() - start < _SLOW_SECONDS:
        fresh()()
    if profilers or torch.profiler_is_on():
        return {"counts": _compiled()}

    def seeded() -> Callable[[], object]:
        seeding.seed()
        return fresh()

    work = of_fresh(seeded)
    if (device := torch.kit().device_in_use()) != "cpu" and torch.kit().has_peak(device):
        work["counts"]["peak_bytes"] = torch.kit().peak_bytes(fresh())
    seeding.part_ways()
    return work


def _compiled() -> dict[str, int]:
    return {"graphs": dynamo.graphs(), "graph_breaks": torch.kit().breaks_so_far()}


class _Recorder:
    def __init__(self, places: Places | None, cuda: bool, midway: bool, bytes_only: bool) -> None:
        self._cuda, self._midway, self._bytes_only = cuda, midway, bytes_only
        self._marked = operators.LineMarks(places, Modules(), self._hold) if places else None
        self._counts, self._stacks = Counts(), stacks.Stacks()
        self._totals = operators.Totals(self._counts)
        interrupted = self._marked.interrupted if self._marked else contextlib.nullcontext
        self._profiler = ChunkedProfiler(
            self._digest, interrupted, bool(places), cuda, shapes=not bytes_only
        )

    def _hold(self, marking: bool) -> None:
        self._profiler.may_end_chunk = not marking

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        marks = self._marked.running(self._midway) if self._marked else contextlib.nullcontext()
        with waits.marking(), self._profiler.running(), marks:
            yield

    def _digest(self, results: Any) -> int:
        everything, device = torch.events_of([results]), torch.kit().device_in_use()
        if self._marked and self._profiler.placing:
            recording = operators.Recording(everything, self._marked)
            recording.add_stacks(self._stacks)
            self._totals.add(recording, torch.addresses_of([results]), device)
        else:
            events = operators.on_host(everything, self._cuda)
            outermost = [] if self._bytes_only else torch.kit().outermost(events)
            self._counts.add(events, outermost, device)
        self._profiler.placing &= self._counts.calls < MOST_PLACED
        if self._counts.held > _MOST_UNCOLLECTED:
            gc.collect(0)
        return len(everything)

    def result(self) -> Work:
        if error := self._profiler.error:
            version = torch.loaded().__version__
            return {"counts": {}, "problem": f"torch {version}'s profiler: {in_words(error)}"}
        work = Work(counts=self._counts.by_name())
        if torch.kit().device_in_use() != "cpu":
            del work["counts"]["peak_bytes"]
        if self._marked:
            self._stacks.add_python(self._marked.steps)
            work["profile"] = {
                **self._totals.profile(),
                **self._marked.profile(),
                "stacks": stacks.least([self._stacks]),
            }
            if not self._profiler.placing:
                # What was alive when the placing ended may have been freed since.
                work["profile"]["kept"] = []
        if self._profiler.held_back and not self._bytes_only and "peak_bytes" in work["counts"]:
            work["held_back"] = True
            del work["counts"]["peak_bytes"]
            work.get("profile", {}).update(peak_bytes=0, peak_at=None, at_peak=[])
        return work


def retained(fresh: Fresh, calls: int, seconds: float) -> Retained:
    """The bytes that up to so many calls leave behind, and the calls made in the time."""
    end, made, before = timing.now() + seconds, 0, _held()
    while made < calls and (not made or timing.now() < end):
        fresh()()
        made += 1
    return {"bytes": _held() - before, "calls": made}


def _held() -> int:
    gc.collect()
    on_gpus: int = torch.kit().device_bytes() if torch.loaded() else 0
    return system.heap_bytes() + sys.getallocatedblocks() * _SMALL_OBJECT_BYTES + on_gpus
