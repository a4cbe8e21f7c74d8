"""A parent imports the suite once, then forks a fresh child for each case that is asked for.

Replies, and a child's requests, are lines of JSON on a private socket.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback

from asv_runner.benchmarks.mark import SkipNotImplemented

from .suite import Reply, Suite, reason
from .trial import COMPILER, Skipped, Trial

# A parent's requests are of one length, so that several can wait in its socket.
_MESSAGE_BYTES = 16


def _send(channel: socket.socket, reply: Reply) -> None:
    channel.sendall(json.dumps(reply, skipkeys=True, default=repr).encode() + b"\n")


def serve(suite: Suite, channel: socket.socket) -> None:
    trial = Trial(suite)
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            reply = getattr(trial, request.pop("request"))(**request)
        except (Skipped, SkipNotImplemented) as skip:
            reply = {"skipped": str(skip) or "skipped with no reason given"}
        except BaseException as error:
            traceback.print_exc()
            reply = {"failed": reason(error)}
        sys.stdout.flush()
        _send(channel, reply)


def fork_on_request(suite: Suite, control: socket.socket, spawn: bool) -> None:
    """Two descriptors ask for a child, a number how that child ended, and "compiler" an import."""
    _send(control, {})
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, 2)
        if not message:
            return
        if message.strip() == b"compiler":
            if not spawn:
                importlib.import_module(COMPILER)
                gc.freeze()
            _send(control, {})
            continue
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
                if spawn:
                    os.set_inheritable(channel, True)
                    arguments = [sys.executable, sys.argv[0], "child", suite.root, str(channel)]
                    os.execv(sys.executable, arguments)
                serve(suite, socket.socket(fileno=channel))
            finally:
                os._exit(0)
        os.close(channel)
        os.close(output)
        _send(control, {"pid": pid})


def main(role: str, root: str, descriptor: str, *names: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    suite = Suite(root)
    if role == "child":
        serve(suite, channel)
        return
    if role == "parent":
        # Collecting during the import only costs time, and afterwards it would copy every page.
        gc.disable()
        if names:
            suite.load_only(list(names))
        else:
            suite.load()
        gc.freeze()
        gc.enable()
    fork_on_request(suite, channel, spawn=role == "spawner")
