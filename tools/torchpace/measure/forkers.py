"""The forkers that a round's cases are forked from.

Children of one forker share its bias, so each round gets new ones. Where the sides have the same
dependencies, one ancestor imports those and forks both sides' forkers. Its bias is then common to
the pair and cancels, and a round costs only the import of the project and the suite.
"""

import json
import os
import random
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence

import psutil

from torchpace.checkout.sides import Side
from torchpace.measure.process import Forker
from torchpace.measure.sandbox import Sandbox
from torchpace.suites.base import Suite
from torchpace.worker import protocol
from torchpace.worker.protocol import ForkerOrders


class Forkers:
    def __init__(self, sides: Sequence[Side], sandbox: Sandbox, trace: bool) -> None:
        self._sides, self._sandbox, self._trace = sides, sandbox, trace
        # On macOS, a fork may crash in a framework that torch has loaded, and cannot use MPS.
        self.spawn = sides[0].launch != "forkserver" if psutil.MACOS else sides[0].launch == "spawn"
        # By whether they also have torch's compiler. The first are interpreters of the sides' own.
        self._current: dict[bool, dict[int, Forker]] = {}
        self._ancestors: dict[bool, Forker] = {}
        self._first = True
        # The benchmarks to import; none stands for the whole suite.
        self._names: Sequence[str] = ()
        # The only modules that count as the suite, if not all do.
        self.modules: Sequence[str] = ()
        # By side, what to clock as the suite is imported.
        self.watchlists: Mapping[int, protocol.Watchlist] = {}
        self._shared_variables: dict[str, str] = {}
        # What the newest forkers took to start.
        self.seconds = 0.0

    def close(self) -> None:
        self.renew()
        for compiler in (True, False):
            _end(self._ancestors.pop(compiler, None))

    def renew(self, names: Sequence[str] = ()) -> None:
        for forkers in self._current.values():
            _end(*forkers.values())
        self._current, self._names, self._first = {}, names, False

    def include(self, names: Iterable[str]) -> None:
        """A forker that imported only its round's benchmarks cannot run another."""
        if self._names and not set(names) <= set(self._names):
            self.renew()

    def current(self, compiler: bool = False) -> dict[int, Forker]:
        """This round's forker for each side."""
        ancestor = self._ancestors.get(False)
        if self._first and ancestor and (compiler or not ancestor.importing()):
            self.renew()
        if compiler not in self._current:
            ancestor = self._ancestor(compiler)
            start = time.perf_counter()
            order = random.sample(range(len(self._sides)), len(self._sides))
            forkers = self._current[compiler] = {}
            for number in order:
                forkers[number] = self._start(number, ancestor, compiler)
            for forker in forkers.values():
                forker.wait_ready()
            self.seconds = time.perf_counter() - start
        return self._current[compiler]

    def share(self, dependencies: Sequence[str], variables: Mapping[str, str]) -> None:
        """Begin to import these modules, under these variables, for all later forkers."""
        if self._ancestors:
            return
        first, *_ = self._sides
        beneath = {side.layer.beneath.executable for side in self._sides}
        # A dependency may look for plugins while it is imported, and would not find the project's.
        plugins = any(side.contents.has_plugins for side in self._sides)
        varied = any(side.own_variables != first.own_variables for side in self._sides)
        # So may it read where its cache is, which is each side's own if it lies in the checkout.
        own = str(first.layer.folder)
        varied |= not self._sandbox.variables(0, own).items() >= first.variables.items()
        if self.spawn or plugins or varied or len(beneath) > 1:
            return
        paths = first.variables["PYTHONPATH"].split(os.pathsep)
        shared = {**first.suite.variables, **first.variables} | {
            "PYTHONPATH": os.pathsep.join(p for p in paths if own not in p)
        }
        self._shared_variables = shared
        self._ancestors[False] = Forker.launch(
            self._sandbox,
            str(beneath.pop()),
            shared | dict(variables),
            ForkerOrders(preload=list(dependencies)),
        )

    def load_compiler(self) -> None:
        """Begin to, where there is an ancestor to do it in."""
        if True not in self._ancestors and (plain := self._ancestor(False)):
            self._ancestors[True] = plain.fork(ForkerOrders(compiler=True))

    def _ancestor(self, compiler: bool) -> Forker | None:
        """None if it failed, or if what it imported looks for a module that a side provides."""
        ancestor = self._ancestors.get(compiler)
        if ancestor is None:
            return None
        ready = ancestor.wait_ready()
        provided = {name for side in self._sides for name in side.contents.modules}
        provided.discard(_package(self._sides[0].suite))
        return ancestor if ready and provided.isdisjoint(ready["sought"]) else None

    def _start(self, number: int, ancestor: Forker | None, compiler: bool) -> Forker:
        side, sandbox = self._sides[number], self._sandbox
        # Each forker reaches its side under a new name, so that no folder's name stays with a side.
        own, alias = str(side.layer.folder), tempfile.mktemp(dir=sandbox.folder)
        os.symlink(sandbox.build(number), alias)
        variables = sandbox.variables(number, alias)
        variables["TORCHPACE_MODULES"] = self._modules(side)
        executable = str(side.layer.executable).replace(own, alias)
        spec = protocol.SuiteSpec(
            kind=side.suite.kind,
            root=str(sandbox.suite(number) or ""),
            settings=side.suite.narrowed(self.modules or side.suite.modules).settings(),
            at_import=self.watchlists.get(number),
        )
        orders = ForkerOrders(spec, list(self._names), self.spawn)
        if ancestor is None:
            orders.compiler, orders.trace = compiler, self._trace and self._first and not compiler
            return Forker.launch(sandbox, executable, variables, orders)
        orders.become = protocol.Rebirth(
            variables=dict(variables.items() - self._shared_variables.items()),
            executable=executable,
            paths=[path for path in variables["PYTHONPATH"].split(os.pathsep) if alias in path],
        )
        return ancestor.fork(orders)

    def _modules(self, side: Side) -> str:
        """The project's modules that this side has, and those that only another side has."""
        own = set(side.contents.modules) - {_package(side.suite)}
        others = {name for other in self._sides for name in other.contents.modules} - own
        # One side may get from a package, or from the standard library, what the other has itself.
        others = {
            name for name in others if name != _package(side.suite) and name not in side.packages
        }
        return json.dumps([sorted(own), sorted(others)])


def _package(suite: Suite) -> str:
    return suite.folder.name if suite.folder else ""


def _end(*forkers: Forker | None) -> None:
    for forker in filter(None, forkers):
        forker.close()
    for forker in filter(None, forkers):
        forker.collect()
