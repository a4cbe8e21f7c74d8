"""A parent imports once, then forks a fresh child, or another parent, for each request.

Replies, a parent's orders and a child's requests are lines of JSON on a private socket.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import socket
import sys
import traceback
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from . import compiler as torch_compiler
from . import origins, system
from .case_runner import CaseRunner, Skipped
from .suite import Reply, Suite, reason

# A parent's requests are of one length, so that several can wait in its socket.
_MESSAGE_BYTES = 16


def _send(channel: socket.socket, reply: Reply) -> None:
    channel.sendall(json.dumps(reply, skipkeys=True, default=repr).encode() + b"\n")


def _serve(suite: Suite, channel: socket.socket) -> None:
    def ask_for_compiler() -> None:
        sys.meta_path.remove(wire)
        try:
            runner.teardown()
        finally:
            _send(channel, {"skipped": "it imports torch's compiler", "compiles": True})
            os._exit(0)

    runner = CaseRunner(suite)
    for line in channel.makefile("rb"):
        request = json.loads(line)
        if request.pop("tripwire", False):
            wire = torch_compiler.Tripwire(ask_for_compiler)
        try:
            reply = getattr(runner, request.pop("request"))(**request)
        except origins.Shadowed as error:
            reply = {"shadowed": str(error)}
        except (Skipped, SkipNotImplemented) as skip:
            reply = {"skipped": str(skip) or "skipped with no reason given"}
            reply["whole_class"] = getattr(skip, "whole_class", False)
        except BaseException as error:
            traceback.print_exc()
            reply = {"failed": reason(error)}
        if reply.keys() & {"shadowed", "skipped", "failed"}:
            try:
                runner.teardown()
            except origins.Shadowed as error:
                reply = {"shadowed": str(error)}
            except BaseException:
                traceback.print_exc()
        sys.stdout.flush()
        _send(channel, reply)


def _prepare(
    suite: str | None = None,
    names: list[str] | None = None,
    spawn: bool = False,
    trace: bool = False,
    become: dict[str, Any] | None = None,
    preload: list[str] | None = None,
    compiler: bool = False,
) -> tuple[Suite | None, Reply]:
    """Carry out a parent's orders. One with no suite imports only what both sides depend on."""
    # Collecting during the import only costs time, and afterwards it would copy every page.
    gc.disable()
    if become:
        origins.become(**become)
        system.disturb_heap()
    loaded = Suite(suite) if suite else None
    if loaded and not spawn:
        loaded.load(names, trace)
    sought = origins.preload(torch_compiler.MODULES if compiler else preload or [])
    if compiler:
        torch_compiler.warm()
    gc.freeze()
    gc.enable()
    return loaded, {"sought": sought}


def _be_parent(control: socket.socket) -> None:
    """Two descriptors ask for a child or a parent, and a number for how that process ended."""
    orders = json.loads(control.makefile("rb").readline())
    suite, ready = _prepare(**orders)
    _send(control, ready)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, 2)
        if not message:
            return
        if not descriptors:
            _send(control, {"status": os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1])})
            continue
        channel, output = descriptors
        pid = os.fork()
        if pid == 0:
            try:
                control.close()
                os.setpgid(0, 0)
                os.dup2(output, 1)
                os.dup2(output, 2)
                os.close(output)
                os.set_inheritable(channel, bool(orders.get("spawn")))
                if suite is None:
                    _be_parent(socket.socket(fileno=channel))
                elif orders.get("spawn"):
                    os.execv(
                        sys.executable, [sys.executable, sys.argv[0], str(channel), suite.root]
                    )
                else:
                    _serve(suite, socket.socket(fileno=channel))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(channel)
        os.close(output)
        _send(control, {"pid": pid})


def main(descriptor: str, suite: str | None = None) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    if suite:
        _serve(Suite(suite), channel)
    else:
        _be_parent(channel)
