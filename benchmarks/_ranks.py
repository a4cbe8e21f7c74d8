"""A real process group: this process is rank 0, and the other ranks are forked from it."""

import atexit
import datetime
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import torch
import torch.distributed as dist

# Given its rank, builds the call that the rank runs.
Build = Callable[[int], Callable[[], Any]]


def start(world_size: int, device: str, build: Build) -> Callable[[], list[Any]]:
    """Form the group. The call returned runs every rank, and ends when the slowest does.

    Call this before CUDA is first used, since CUDA does not survive a fork.
    """
    if device == "cpu":
        # ignite reduces on a GPU wherever it sees one, whatever the group's backend.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if torch.cuda.is_available():
            raise RuntimeError("CUDA has started already, so the ranks cannot be kept off the GPU")
    folder = tempfile.mkdtemp(dir=os.getcwd())
    peers: dict[int, Connection] = {}
    for rank in range(1, world_size):
        ours, theirs = Pipe()
        pid = os.fork()
        if pid == 0:
            for connection in (ours, *peers.values()):
                connection.close()
            _serve(theirs, lambda: _join(folder, rank, world_size, device, build))  # noqa: B023
        theirs.close()
        peers[pid] = ours
    own = _join(folder, 0, world_size, device, build)

    def call() -> list[Any]:
        for peer in peers.values():
            peer.send_bytes(b"run")
        return [own(), *(peer.recv() for peer in peers.values())]

    @atexit.register
    def stop() -> None:
        for pid, peer in peers.items():
            peer.close()
            os.waitpid(pid, 0)
        dist.destroy_process_group()
        shutil.rmtree(folder, ignore_errors=True)

    return call


def _join(folder: str, rank: int, world_size: int, device: str, build: Build) -> Callable[[], Any]:
    os.environ["LOCAL_RANK"] = str(rank)
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        # Left to the scheduler, ranks share a core in some processes and not in others.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[rank::world_size])
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=world_size,
        timeout=datetime.timedelta(seconds=120),
    )
    return build(dist.get_rank())


def _serve(connection: Connection, join: Callable[[], Callable[[], Any]]) -> NoReturn:
    """Run on request. The pipe closes however rank 0 ends, so no rank outlives it."""
    try:
        call = join()
        while connection.recv_bytes():
            connection.send(call())
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)
