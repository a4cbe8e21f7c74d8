"""The process's own state, which calls may change and `rank` puts back."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

# Each of torch's settings: how to read it, and how to set it.
_SETTINGS = {
    "get_num_threads": "set_num_threads",
    "is_grad_enabled": "set_grad_enabled",
    "get_default_dtype": "set_default_dtype",
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_deterministic_debug_mode": "set_deterministic_debug_mode",
}


def torch() -> Any:
    """torch, if the user has imported it."""
    return sys.modules.get("torch")


class TorchSettings:
    """torch's settings as they are now. One variant must not change them for the next."""

    def __init__(self) -> None:
        self._values = self._read()

    @staticmethod
    def _read() -> dict[str, object]:
        """Each setting's value, by the name of its setter."""
        if not torch():
            return {}
        values = {}
        for getter, setter in _SETTINGS.items():
            # The precision cannot be read once the newer flags for each backend have been used.
            with contextlib.suppress(RuntimeError):
                values[setter] = getattr(torch(), getter)()
        return values

    def restore(self) -> None:
        for setter, value in self._read().items():
            if self._values.setdefault(setter, value) != value:
                getattr(torch(), setter)(self._values[setter])


class RandomState:
    """The global random generators of Python, NumPy and torch, as they are now."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = self._cuda = None
        if torch():
            self._cpu = torch().get_rng_state()
            if torch().cuda.is_initialized():
                self._cuda = torch().cuda.get_rng_state_all()

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._cpu is not None:
            torch().set_rng_state(self._cpu)
        if self._cuda is not None:
            torch().cuda.set_rng_state_all(self._cuda)


@contextlib.contextmanager
def preserved(threads: int | None) -> Iterator[TorchSettings]:
    """Gives the settings to measure under, and afterwards puts the process's state back."""
    settings, generators = TorchSettings(), RandomState()
    try:
        if threads:
            torch().set_num_threads(threads)
        yield TorchSettings()
    finally:
        settings.restore()
        generators.restore()
