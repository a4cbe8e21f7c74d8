"""A prepared case, and what every workload's asv class does with one."""

import abc
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from . import _needs, _probes, _settings

_Method = TypeVar("_Method", bound=Callable[..., Any])


@dataclasses.dataclass
class Case:
    """One variant on its inputs."""

    call: Callable[[], Any]
    verify: Callable[[Any], None]
    device: str
    # Everything that decides the amount of work. A test ties it to the class's `version`.
    work: tuple[Any, ...]
    # What `torchpace rank` shows beside the time.
    facts: Callable[[], dict[str, Any]] = dict
    _checked: bool = False

    def check(self) -> None:
        """Compare the answer with the reference, once."""
        # torchpace sets the variable where an earlier process has checked this case and build.
        if self._checked or os.environ.get("TORCHPACE_CHECKED"):
            return
        # A check that fails is not repeated by `teardown`.
        self._checked = True
        with _only_needs_skip():
            result = self.call()
        try:
            self.verify(result)
        except AssertionError as error:
            raise AssertionError("wrong answer: " + " ".join(str(error).split())) from None


@contextlib.contextmanager
def _only_needs_skip() -> Iterator[None]:
    """torch raises NotImplementedError for a missing kernel, which asv would take for a skip."""
    try:
        yield
    except _needs.Unmet:
        raise
    except NotImplementedError as error:
        raise RuntimeError(f"not implemented: {error}") from error


def memoised(prepare: Callable[..., Case]) -> Callable[..., Case]:
    """asv runs `setup` before every timed call, so prepare each case only once."""
    return functools.cache(_only_needs_skip()(prepare))


def uniform(seed: int, *shape: int) -> torch.Tensor:
    """Seeded values in [0, 1). Unlike `randn`, `rand` gives the same bits on every CPU."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(_settings.SEED * 16 + seed))


def require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def compiled(build: Callable[[], Callable[..., Any]], *args: Any) -> Callable[[], Any]:
    """Compile now, and prove that Inductor's code is what runs."""
    # After eight shapes Dynamo quietly runs eagerly.
    torch.compiler.reset()
    function = build()
    function(*args)
    require(_probes.ran_compiled(lambda: function(*args)), "the compiled variant ran eagerly")
    return lambda: function(*args)


def checked_first(prepare: Callable[..., Case]) -> Callable[[_Method], _Method]:
    """Check the answer before this method is timed.

    The class's own `setup` cannot: `peakmem_` would then count the reference's memory.
    """

    def check(*params: Any) -> None:
        prepare(*params).check()

    return declare(setup=check)


def declare(**attributes: Any) -> Callable[[_Method], _Method]:
    """Set asv attributes on one method."""

    def decorate(method: _Method) -> _Method:
        vars(method).update(attributes)
        return method

    return decorate


class Prepared(abc.ABC):
    """Holds a case. asv does not discover abstract classes."""

    timeout = 900 if _settings.FULL else 180
    case: Case

    @abc.abstractmethod
    def setup(self, *params: Any, **_: Any) -> None: ...

    def use(self, case: Case) -> None:
        self.case = case
        # asv reads `timer` again after `setup`.
        self.timer = _probes.device_timer(case.device)

    def teardown(self, *_: object) -> None:
        # asv drops the value if this raises, so no method reports a number for a wrong answer.
        if hasattr(self, "case"):
            self.case.check()

    def facts(self) -> dict[str, Any]:
        return self.case.facts()


class Workload(Prepared):
    """Adds the two counters that every workload tracks."""

    # `setup` makes each sample a single call, so take many. (At least, at most, seconds.)
    repeat = (3, 30, 1.5) if _settings.FULL else (5, 25, 0.15)
    rounds = 1 if _settings.FULL else 2
    warmup_time = 0.03

    @declare(unit="bytes", better="lower")
    def track_peak_bytes(self, *_: object) -> int:
        self.case.call()
        return _probes.peak_bytes(self.case.call, self.case.device)

    @declare(unit="operators")
    def track_operators(self, *_: object) -> int:
        self.case.call()
        return len(_probes.operators(_probes.record(self.case.call)))
