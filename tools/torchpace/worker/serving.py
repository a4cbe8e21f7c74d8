"""A forker imports once, then forks a fresh child, or another forker, for each request."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from typing import Any

from . import origins, protocol, system
from .adapters.base import Adapter
from .compat import compiler
from .failures import stop_for
from .protocol import ForkerOrders, ForkerReady, Request, Stop, SuiteSpec
from .runner import CaseRunner


def _adapter(spec: SuiteSpec) -> Adapter:
    module = importlib.import_module(f".adapters.{spec['kind']}", __package__)
    adapter: Adapter = module.ADAPTER(spec)
    return adapter


def _serve(adapter: Adapter, channel: socket.socket) -> None:
    requests = channel.makefile("rb")

    def receive() -> Request[Any]:
        # An exit by exception would unwind through the case, which may catch it.
        return protocol.decode_request(requests.readline() or os._exit(0))

    def exchange(reply: object) -> Request[Any]:
        sys.stdout.flush()
        channel.sendall(protocol.encode(reply))
        return receive()

    def ask_for_compiler() -> None:
        stop = Stop(status="skipped", reason="it imports torch's compiler", wants_compiler=True)
        try:
            adapter.abandon()
        finally:
            channel.sendall(protocol.encode({"stop": stop}))
            os._exit(0)

    request = receive()
    if isinstance(request, protocol.SetUp) and request.tripwire:
        compiler.Tripwire(ask_for_compiler)
    try:
        reply = CaseRunner(adapter, exchange).handle(request)
    except BaseException as error:
        reply = {"stop": _stop(adapter, error)}
    exchange(reply)


def _stop(adapter: Adapter, error: BaseException) -> Stop:
    """Another copy of the project is the likelier cause of any error, so it is looked for first."""
    try:
        adapter.verify()
    except origins.Shadowed as shadowed:
        return Stop(status="shadowed", reason=str(shadowed))
    stop = stop_for(error)
    if stop["status"] == "failed":
        traceback.print_exc()
    return stop


def _be_forker(control: socket.socket) -> None:
    orders = ForkerOrders(**json.loads(control.makefile("rb").readline()))
    # Collecting during the import only costs time, and afterwards it would copy every page.
    gc.disable()
    if orders.become:
        origins.become(orders.become)
        system.disturb_heap()
    adapter = _adapter(orders.suite) if orders.suite else None

    def serve() -> None:
        sought = _load_compiler() if orders.compiler else origins.preload(orders.preload)
        if adapter and not orders.spawn:
            # Each child asks again, and finds the paths resolved.
            with contextlib.suppress(origins.Shadowed):
                adapter.verify()
        gc.freeze()
        gc.enable()
        sys.stdout.flush()
        control.sendall(protocol.encode(ForkerReady(pid=os.getpid(), sought=sought)))
        _fork_on_request(control, adapter, orders.spawn)

    if adapter and not orders.spawn:
        adapter.load(orders.names, orders.trace, serve)
    else:
        serve()


def _load_compiler() -> list[str]:
    sought = origins.preload(compiler.MODULES)
    compiler.warm()
    return sought


def _fork_on_request(control: socket.socket, adapter: Adapter | None, spawn: bool) -> None:
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, protocol.FORKER_REQUEST_BYTES, 2)
        if not message:
            return
        if message.strip() == protocol.LOAD_COMPILER:
            _load_compiler()
            gc.freeze()
        elif message.strip() == protocol.FORK:
            if not (pid := os.fork()):
                control.close()
                _be_child(adapter, spawn, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            control.sendall(protocol.encode(pid))
        else:
            status = os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1])
            control.sendall(protocol.encode(status))


def _be_child(adapter: Adapter | None, spawn: bool, channel: int, output: int) -> None:
    try:
        os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(channel, spawn)
        if adapter is None:
            _be_forker(socket.socket(fileno=channel))
        elif spawn:
            arguments = [sys.argv[0], str(channel), json.dumps(adapter.spec)]
            os.execv(sys.executable, [sys.executable, *arguments])
        else:
            _serve(adapter, socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(descriptor: str, suite: str | None = None) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    if suite:
        _serve(_adapter(json.loads(suite)), channel)
    else:
        _be_forker(channel)
