"""Builds a commit into layers: the matrix's environment, dependencies, a pin, then the project.

Each layer is made from nothing and named after its recipe, so what was built before changes how
long a build takes and never what it gives. Commits with the same dependencies share that layer.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchpace.asvlib import config, environments
from torchpace.asvlib.environments import Environment
from torchpace.checkout import layers, wheels
from torchpace.checkout.contents import Contents
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.project import Project
from torchpace.errors import BuildError, UsageError

# Both sides of a comparison and an anchor may be in use at once.
_FEWEST_BUILDS, _DEPENDENCIES_KEPT = 4, 4
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_(.*INDEX.*|FIND_LINKS|CONSTRAINT|PRE|CONFIG_FILE)")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*")
_INCLUDED_FILE = re.compile(rb"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_INSTALL_ALONE, _INSTALL_WITH_DEPENDENCIES = config.INSTALL

# The layers of dependencies that this command has resolved itself.
_resolved: set[Path] = set()


@functools.cache
def foundation(environment: Environment) -> Interpreter:
    environment.create()
    found = Interpreter.of(environment.executable, environment.variables(building=False))
    runner = found.packages().get("asv-runner")
    if runner is None or runner.version != environments.RUNNER:
        has = f"asv_runner {runner.version}" if runner else "no asv_runner"
        wanted = f"asv_runner=={environments.RUNNER}"
        remedy = (
            f"Run: {shlex.quote(str(environment.executable))} -m pip install {wanted}"
            if environment.borrowed
            else f"Ask for {wanted} in the config's matrix"
        )
        raise UsageError(
            f"{environment.executable} has {has}, and torchpace needs {wanted}. {remedy}"
        )
    return found


@dataclasses.dataclass
class Builder:
    """One commit, perhaps with one package pinned to another release."""

    project: Project
    environment: Environment
    commit: str
    pin: str | None

    def __post_init__(self) -> None:
        if self.pin and self.environment.borrowed:
            raise UsageError(f"{self.pin} needs an environment of its own. Leave out --python")
        self._conf = conf = self.project.conf
        self._foundation = foundation(self.environment)
        self._index = sorted(v for v in os.environ.items() if _INDEX_VARIABLE.fullmatch(v[0]))
        commands = conf.build_command, conf.install_command, conf.uninstall_command
        recipe = self.commit, self.pin, conf.repo_subdir, commands, self._index
        # A short path, since it is in the first line of every command that the project installs.
        copy = self.environment.path.parent
        self.layer = self._layer(copy.with_name(f"b{copy.name}"), self._foundation, recipe)
        self.layer.use(max(_FEWEST_BUILDS, getattr(conf, "build_cache_size", 0)))
        self.checkout = self.layer.folder / "project"
        self._source = self.checkout / conf.repo_subdir
        self._cache = self.layer.folder / "asv-build-cache"
        self._pinned = canonicalize_name(self.pin.partition("==")[0]) if self.pin else None

    def _layer(self, shelf: Path, beneath: Interpreter, recipe: object) -> Layer:
        python = self.environment.python
        version = python if python[0].isdigit() else beneath.sites[0].parent.name
        return Layer(shelf, beneath, version, recipe)

    def make(self) -> None:
        """Check out and build. This shares nothing, so two builders may do it at once."""
        if self.layer.complete:
            return
        with self.layer.making():
            self.project.source.check_out(self.commit, self.checkout)
            self._cache.mkdir()
            self._run(self.layer, self._conf.uninstall_command or [], self.environment.path)
            # Otherwise `pip wheel` builds all the dependencies too, which only this would use.
            alone = "build_cache_dir" not in str(self._conf.install_command)
            self._run(self.layer, self._build_commands(), alone="wheel" if alone else None)
            wheel = wheels.built_in(self._cache)
            if self._pinned == (wheel.name if wheel else canonicalize_name(self._conf.project)):
                # A release of the project itself takes the place of the commit's build.
                shutil.rmtree(self._cache)
                self._run(self.layer, [f"pip wheel --no-deps -w {{build_cache_dir}} {self.pin}"])

    @functools.cached_property
    def wheel(self) -> wheels.Wheel | None:
        return wheels.built_in(self._cache)

    def _build_commands(self) -> list[str]:
        commands: list[str] = self._conf.build_command
        if self.environment.borrowed and commands and "build_cache_dir" not in str(commands):
            self.project.note("build_command makes no wheel, so with --python it is left out")
            return config.BUILD
        return commands

    @functools.cached_property
    def _install_commands(self) -> list[str]:
        """The config's own, where they do more than install the wheel."""
        commands: list[str] = self._conf.install_command
        if commands == config.INSTALL or (self.wheel and self.wheel.name == self._pinned):
            return []
        if self.environment.borrowed and commands:
            if not all("{wheel_file}" in command for command in commands):
                self.project.note(
                    "with --python, the project alone is installed: not install_command"
                )
            return [] if self.wheel else ["python -m pip install --ignore-installed {build_dir}"]
        return commands

    @functools.cached_property
    def dependencies(self) -> Layer | None:
        """The layer for what installing this commit brings with it."""
        commands = self._install_commands
        if self.environment.borrowed or not (commands or (self.wheel and self.wheel.requirements)):
            return None
        words = [word for command in commands for word in re.split(r"[\s='\"]+", command)]
        named = [self._source / word.replace("{build_dir}", str(self._source)) for word in words]
        if not self.wheel:
            named += [path for pattern in _PACKAGING for path in sorted(self._source.glob(pattern))]
        needs = self.wheel and self.wheel.requirements
        return self._layer(
            self.environment.path / "dependencies",
            self._foundation,
            (needs, commands, _texts(named), self._index),
        )

    def provide(self, resolve_again: bool) -> None:
        """Lay the dependencies beneath the build.

        With `resolve_again`, take the releases that pip would choose today.
        """
        beneath = self._foundation
        if layer := self.dependencies:
            layer.use(_DEPENDENCIES_KEPT)
            exact = self.wheel and all("==" in text for text in self.wheel.requirements)
            exact = exact and all("{wheel_file}" in text for text in self._install_commands)
            if not layer.complete or (
                resolve_again and not exact and layer.folder not in _resolved
            ):
                self._install_dependencies(layer)
            beneath = layer
        if self.pin and not (self.wheel and self.wheel.name == self._pinned):
            beneath = self._install_pin(beneath)
        self.layer.move_onto(beneath)

    def _install_dependencies(self, layer: Layer) -> None:
        with layer.making():
            self._run(layer, self._install_commands or [_INSTALL_WITH_DEPENDENCIES])
            if own := self.own_packages(layer):
                self._run(layer, [f"pip uninstall --yes {' '.join(own)}"])
        _resolved.add(layer.folder)

    def own_packages(self, layer: Layer) -> dict[str, Distribution]:
        """The layer's packages that came from this commit's checkout or build."""
        project = self.wheel.name if self.wheel else canonicalize_name(self._conf.project)
        return {
            name: package
            for name, package in layers.packages_in([layer.site]).items()
            if name == project
            or self.layer.folder.name in (package.read_text("direct_url.json") or "")
        }

    def _install_pin(self, beneath: Interpreter) -> Layer:
        """Install a release, but never let it move torch: old releases ask for torch<2."""
        layer = self._layer(self.environment.path / "pins", beneath, (self.pin, self._index))
        layer.use(_DEPENDENCIES_KEPT)
        if layer.complete:
            return layer
        torch = beneath.packages().get("torch") if self._pinned != "torch" else None
        held = f"torch=={torch.version}" if torch else ""
        problem = f"{self.pin} does not install"
        with layer.making():
            try:
                self._run(layer, [f"pip install {self.pin} {held}"], problem=problem)
            except BuildError:
                if not held:
                    raise
                self._run(layer, [f"pip install --no-deps {self.pin}"], problem=problem)
                self.project.note(
                    f"{self.pin} asks for another torch than {held}; installed it alone"
                )
        return layer

    def finish(self) -> Contents:
        """Install the project itself. Like `make`, this shares nothing."""
        installed = self.layer.folder / "installed"
        if not installed.exists():
            # If this is interrupted, the whole layer is made again.
            (self.layer.folder / "complete").unlink()
            self._run(self.layer, self._install_commands, alone="install")
            if self.wheel and self.wheel.name not in layers.packages_in([self.layer.site]):
                self._run(self.layer, [_INSTALL_ALONE])
            installed.touch()
            (self.layer.folder / "complete").touch()
        own = self.own_packages(self.layer)
        origins = [json.loads(one.read_text("direct_url.json") or "{}") for one in own.values()]
        if own and not any(origin.get("dir_info", {}).get("editable") for origin in origins):
            return Contents(self.layer.site, self.layer.folder, is_checkout=False)
        suites = []
        with contextlib.suppress(ValueError):
            suites.append(self.checkout / self.project.suite.relative_to(self.project.source.path))
        return Contents(self._source, self.layer.folder, True, suites)

    def variables(self, layer: Layer, building: bool) -> dict[str, str]:
        return self.environment.variables(building) | {
            "ASV_ENV_DIR": str(layer.folder),
            "ASV_COMMIT": self.commit,
            "ASV_BUILD_DIR": str(self._source),
            "ASV_BUILD_CACHE_DIR": str(self._cache),
        }

    def _run(
        self,
        layer: Layer,
        commands: Sequence[str],
        folder: Path | None = None,
        alone: str | None = None,
        problem: str | None = None,
    ) -> None:
        """`alone` names a pip command that must leave the dependencies out."""
        variables = self.variables(layer, building=True)
        for text in commands:
            wheel = wheels.built_in(self._cache) if "{wheel_file}" in text else None
            names = variables | ({"ASV_WHEEL_FILE": str(wheel.path)} if wheel else {})
            problem = problem or f"commit {self.commit[:8]} does not build"
            if "{wheel_file}" in text and not wheel:
                raise BuildError(f"{problem}: build_command left no wheel in {{build_cache_dir}}")
            command = environments.command(text, names)
            words = itertools.pairwise(command.arguments)
            if any(re.fullmatch(r"pip[\d.]*", tool) and verb == alone for tool, verb in words):
                command.arguments.append("--no-deps")
            layer.run(
                command, variables, folder or self._source, problem, self._conf.install_timeout
            )

    def unmet(self) -> list[str]:
        """The project's requirements that a borrowed interpreter does not meet."""
        found, lacking = self.layer.packages(), []
        machine = {"extra": "", "python_version": self.environment.python}
        for text in self.wheel.requirements if self.wheel else ():
            wanted = Requirement(text)
            package = found.get(canonicalize_name(wanted.name))
            if (not wanted.marker or wanted.marker.evaluate(machine)) and not (
                package and wanted.specifier.contains(package.version, prereleases=True)
            ):
                lacking.append(text)
        return lacking


def _texts(paths: Sequence[Path]) -> list[bytes]:
    """The contents of those that are files, and of the requirements files that they name."""
    waiting, found = list(paths), {}
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in found and os.path.isfile(path):
            found[path] = path.read_bytes()
            waiting += [path.parent / os.fsdecode(n) for n in _INCLUDED_FILE.findall(found[path])]
    return list(found.values())
