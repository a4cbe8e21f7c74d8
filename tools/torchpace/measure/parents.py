"""One round's parents. Children of one parent share its bias, so each round gets new ones."""

import random
import signal
from collections.abc import Sequence
from pathlib import Path

from torchpace import reaper
from torchpace.checkout.sides import Side
from torchpace.measure.process import Parent


class Parents:
    """A parent for each side. All begin at once to import what the named benchmarks need."""

    def __init__(self, sides: Sequence[Side], folder: Path, names: Sequence[str]) -> None:
        order = random.sample(range(len(sides)), len(sides))
        self._parents = {number: Parent(sides[number], folder, names) for number in order}
        self.have_compiler = False

    def __getitem__(self, side: int) -> Parent:
        return self._parents[side]

    def load_compiler(self) -> None:
        if not self.have_compiler:
            self.have_compiler = True
            for parent in self._parents.values():
                parent.load_compiler()

    def allow(self, cores: int) -> None:
        """Let so many go on importing, and suspend the rest."""
        importing = [parent for parent in self._parents.values() if parent.importing()]
        for parent in self._parents.values():
            reaper.kill(
                parent.pid, signal.SIGSTOP if parent in importing[cores:] else signal.SIGCONT
            )

    def wait(self) -> None:
        self.allow(len(self._parents))
        for parent in self._parents.values():
            parent.wait_ready()

    def close(self) -> None:
        for parent in self._parents.values():
            parent.close()
