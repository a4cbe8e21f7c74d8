"""Runs the config's commands for one commit."""

import dataclasses
import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from torchpace.asvlib import environments
from torchpace.asvlib.environments import Environment
from torchpace.checkout import wheels
from torchpace.checkout.layers import Layer
from torchpace.errors import BuildError

_TESTS = r"/site-packages/.*/tests/"


@dataclasses.dataclass(frozen=True)
class BuildCommands:
    """Runs commands in a layer, with the variables that asv would give them for this commit."""

    environment: Environment
    commit: str
    # The folder that is built, and the one for its wheels.
    source: Path
    cache: Path
    timeout: float
    # What the commands must not change, beside the commit's own build and the layer in hand.
    protected: Sequence[Path]

    def variables(self, layer: Layer, building: bool) -> dict[str, str]:
        return self.environment.variables(building) | {
            "ASV_ENV_DIR": str(layer.folder),
            "ASV_COMMIT": self.commit,
            "ASV_BUILD_DIR": str(self.source),
            "ASV_BUILD_CACHE_DIR": str(self.cache),
        }

    def run(
        self, layer: Layer, texts: Sequence[str], no_deps_for: str | None = None, problem: str = ""
    ) -> None:
        """`no_deps_for` is a verb of pip, such as "install". Commands with it get `--no-deps`.

        `problem` starts the message if one fails.
        """
        variables = self.variables(layer, building=True)
        problem = problem or f"commit {self.commit[:8]} does not build"
        for text in texts:
            substitutions = dict(variables)
            if "{wheel_file}" in text:
                wheel = wheels.project_in(self.cache)
                if wheel is None:
                    raise BuildError(
                        f"{problem}: build_command left no wheel in {{build_cache_dir}}"
                    )
                substitutions["ASV_WHEEL_FILE"] = str(wheel.path)
            command = environments.command(text, substitutions)
            if no_deps_for and is_pip(command.arguments, no_deps_for):
                command.arguments.append("--no-deps")
            layer.run(
                command,
                variables,
                self.source,
                problem,
                timeout=self.timeout,
                read_only=self.protected,
                writable=[self.cache.parent],
            )

    def install(self, layer: Layer, texts: Sequence[str], problem: str = "") -> None:
        """Run pip commands that install dependencies, and then compile the bytecode.

        pip would do that on one core, and for the packages' tests too.
        """
        self.run(layer, [f"PIP_COMPILE=0 {text}" for text in texts], problem=problem)
        arguments = ["python", "-m", "compileall", "-qq", "-j0", "-x", _TESTS, str(layer.site)]
        # As for pip, a file that does not compile is no error.
        command = environments.Command(arguments, variables={}, statuses=None, folder=None)
        layer.run(command, self.variables(layer, building=True), layer.folder, "cannot compile")


def literal(arguments: Sequence[str]) -> str:
    """Text for a command, in which these arguments stay as they are."""
    return shlex.join(arguments).replace("{", "{{").replace("}", "}}")


def is_pip(words: Sequence[str], verb: str) -> bool:
    return any(
        re.fullmatch(r"(-m)?pip[\d.]*", tool) and following == verb
        for tool, following in itertools.pairwise(word for word in words if word != "-q")
    )
