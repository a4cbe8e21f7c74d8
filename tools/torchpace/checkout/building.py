"""Builds a commit into layers: the matrix's environment, dependencies, a pin, then the project.

What the config's `requirements` name lies between the dependencies and the pin.

Each layer is made from nothing and named after its recipe, so what was built before changes how
long a build takes and never what it gives. Commits with the same dependencies share that layer.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from torchpace.asvlib import config, environments
from torchpace.asvlib.environments import Environment
from torchpace.basics import files, pyproject, scratch
from torchpace.basics.variables import choosing_releases
from torchpace.basics.version import VERSION
from torchpace.checkout import dependencies, layers, requirements, uv, wheels
from torchpace.checkout.commands import Commands, is_pip, literal
from torchpace.checkout.contents import Contents
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.requirements import Line, Requirements
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError

# Both sides of a comparison and an anchor may be in use at once.
_FEWEST_BUILDS = 4
_INSTALL_ALONE, _INSTALL_WITH_DEPENDENCIES = config.INSTALL

# The layers whose packages this command has resolved itself.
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


class Builder:
    """One commit, perhaps with one package pinned to another release."""

    def __init__(
        self, workspace: Workspace, environment: Environment, commit: str, pin: str | None
    ) -> None:
        if pin and environment.borrowed:
            raise UsageError(f"{pin} needs an environment of its own. Leave out --python")
        self.workspace, self.environment, self._pin = workspace, environment, pin
        if pin and environment.uses_uv:
            workspace.note(f"{pin} is installed by pip, from pip's indexes and not from uv's")
        self._pinned = canonicalize_name(pin.partition("==")[0]) if pin else None
        self._conf = conf = workspace.conf
        recipe = (
            VERSION, commit, pin, conf.repo_subdir, environment.build_variables,
            choosing_releases(), conf.build_command, conf.install_command, conf.uninstall_command,
            *(getattr(conf, key, None) for key in environments.UV_KEYS),
        )  # fmt: skip
        # A short path, since it is in the first line of every command that the project installs.
        copy = environment.path.parent
        self.layer = Layer(copy.with_name(f"b{copy.name}"), foundation(environment), recipe)
        self.layer.use(max(_FEWEST_BUILDS, getattr(conf, "build_cache_size", 0)))
        self._checkout = self.layer.folder / "project"
        self._source = self._checkout / conf.repo_subdir
        self._cache = self.layer.folder / "asv-build-cache"
        self.commands = Commands(
            environment,
            commit,
            self._source,
            self._cache,
            conf.install_timeout,
            workspace.protected,
        )

    def make(self) -> None:
        """Check out and build. This shares nothing, so two builders may do it at once."""
        mark = self.layer.folder / "installed"
        if self.layer.complete and (not mark.exists() or mark.read_text() == self._mark):
            return
        with self.layer.making():
            self.workspace.source.check_out(self.commands.commit, self._checkout)
            self._cache.mkdir()
            self.commands.run(self.layer, self._conf.uninstall_command or [])
            # Otherwise `pip wheel` builds all the dependencies too, which only this would use.
            alone = "build_cache_dir" not in str(self._conf.install_command)
            self.commands.run(self.layer, self._build_commands(), "wheel" if alone else None)
            wheel = wheels.project_in(self._cache)
            if self._pinned == (wheel.name if wheel else canonicalize_name(self._conf.project)):
                # A release of the project itself takes the place of the commit's build.
                shutil.rmtree(self._cache)
                download = f"pip wheel --no-deps -w {{build_cache_dir}} {self._pin}"
                self.commands.run(self.layer, [download], problem=f"{self._pin} does not install")
            if layers.packages_in([self.layer.site]):
                (self.layer.folder / "has-tools").touch()
        _resolved.add(self.layer.folder)

    def _build_commands(self) -> list[str]:
        commands: list[str] = self._conf.build_command
        if self.environment.borrowed and commands and "build_cache_dir" not in str(commands):
            self.workspace.note("build_command makes no wheel, so with --python it is left out")
            return config.BUILD
        return [uv.BUILD] if self.environment.uses_uv and commands == config.BUILD else commands

    @functools.cached_property
    def _required(self) -> Requirements:
        return Requirements(self.workspace, self.commands.commit, self._checkout)

    @property
    def _mark(self) -> str:
        """Of what the requirements add to the build. Only its checkout can tell what that is."""
        lines = self._required.lines if self.environment.uses_uv else self._required.own
        texts = [self._required.portable(line) for line in lines]
        return hashlib.sha256(repr(texts).encode()).hexdigest()

    @functools.cached_property
    def _uv(self) -> uv.Dependencies | None:
        """With uv, the dependencies are in place before the config's own install commands run."""
        if not self.environment.uses_uv or self._is_release:
            return None
        return uv.Dependencies(self.workspace, self.commands, self._checkout, self._required)

    @functools.cached_property
    def wheel(self) -> wheels.Wheel | None:
        return wheels.project_in(self._cache)

    @property
    def _is_release(self) -> bool:
        return bool(self.wheel and self.wheel.name == self._pinned)

    @functools.cached_property
    def _install_commands(self) -> list[str]:
        commands: list[str] = self._conf.install_command
        usual = commands in ([], config.INSTALL) or self._is_release
        if self.environment.borrowed and not usual:
            if not all("{wheel_file}" in command for command in commands):
                self.workspace.note(
                    "with --python, the project alone is installed: not install_command"
                )
            return [] if self.wheel else ["python -m pip install --ignore-installed {build_dir}"]
        if not usual:
            return commands
        needs = self.wheel and self.wheel.requirements and not self.environment.borrowed
        return [_INSTALL_WITH_DEPENDENCIES] if needs and not self._uv else []

    @property
    def asked_for(self) -> object:
        return self._shared_recipe, self._listed_recipe

    @functools.cached_property
    def _listed_recipe(self) -> object:
        return dependencies.listed(self._required, self._listed), choosing_releases()

    @functools.cached_property
    def _listed(self) -> list[Line]:
        lines = self._required.lines
        if not self.wheel:
            return lines
        # Beside a wheel nothing is editable, so that all of the side's code lies in one place.
        lines = [
            dataclasses.replace(one, text=one.text.removeprefix("-e ")) if one.path else one
            for one in lines
        ]
        # Constraints hold for the project's own dependencies too.
        limited = any(line.constrains for line in lines)
        return [*lines, *map(Line, self.wheel.requirements if limited else ())]

    @functools.cached_property
    def _siblings(self) -> list[Line]:
        """The checkout's packages that the requirements name, but for the one that is built."""
        built = self._source if self.wheel or self._install_commands else None
        packages = (line for line in self._listed if not (line.is_option or line.constrains))
        return [line for line in packages if line.path not in (None, built)]

    @property
    def wanted(self) -> set[Line]:
        """What the commit asks for from outside its checkout."""
        project = pyproject.table(pyproject.load(self._source / config.PYPROJECT), "project")
        texts = self.wheel.requirements if self.wheel else project.get("dependencies", ())
        return {*map(Line, texts)} | {
            Line(line.text.partition(" --hash")[0].strip(), line.constrains)
            for line in self._required.lines
            if not line.path
        }

    @property
    def unread(self) -> dict[str, bytes]:
        """The commit's lists of dependencies from which nothing is installed."""
        paths = [] if self._uv else uv.settings(self._source, self._checkout, ["uv.lock"])
        commands = [*self._conf.build_command, *self._conf.install_command]
        if self.environment.borrowed:
            named = dependencies.named_in(self._source, commands)
            paths += (path for path in named if path.suffix in (".txt", ".in"))
        elif re.search(r"\buv\b", str(commands)):
            paths = []
        if not self.wheel and (self.environment.borrowed or not self._install_commands):
            paths.append(self._source / "requirements.txt")
        found = dependencies.texts(paths).items()
        names = {os.path.relpath(path, self._checkout): text for path, text in found}
        top = self.workspace.repository.path
        return {
            name: text for name, text in names.items() if top / name not in self._required.files
        }

    @functools.cached_property
    def _shared_recipe(self) -> object:
        commands = self._install_commands
        asked = (
            dependencies.asked_for(self._source, self.wheel, commands)
            if commands or self._uv
            else None,
            dependencies.listed(
                self._required, self._required.lines if self._uv else self._siblings
            ),
        )
        if self._uv:
            return asked, self._uv.recipe
        if re.search(r"\buv\b|--group", str(commands)):
            return asked, [path.read_bytes() for path in uv.settings(self._source, self._checkout)]
        return asked

    @functools.cached_property
    def _shared(self) -> Layer | None:
        """The layer for the dependencies, if the install commands can fill one.

        They must be plain pip, which can be run twice, and need nothing of the build but its wheel.
        """
        commands = self._install_commands
        if (
            self.environment.borrowed
            or (self._uv.from_checkout if self._uv else not commands)
            or not all(is_pip(command.split(), "install") for command in commands)
            or any(name in str(commands) for name in ("{env_dir}/", "build_cache_dir"))
            or (self.wheel and "file:" in str(self.wheel.requirements))
            or (not self.wheel and (self.layer.folder / "has-tools").exists())
        ):
            return None
        view = self.environment.path / "dependencies"
        return Layer(view, foundation(self.environment), self._shared_recipe)

    @functools.cached_property
    def _listed_layer(self) -> Layer | None:
        """The layer for the config's `requirements`. uv installs those with the dependencies."""
        if not self._required.lines or self.environment.borrowed or self._uv:
            return None
        beneath = self._shared or foundation(self.environment)
        return Layer(self.environment.path / "requirements", beneath, self._listed_recipe)

    def provide(self) -> None:
        """Lay the dependencies and the pin beneath the build."""
        beneath = foundation(self.environment)
        for layer in self._beneath:
            layer.use(dependencies.LAYERS_KEPT)
            # pip left out of a layer whatever the one beneath had then.
            renewed = isinstance(beneath, Layer) and beneath.folder in _resolved
            if not layer.complete or (renewed and layer.folder not in _resolved):
                self._fill(layer)
            beneath = layer
        if self._pin and not self._is_release:
            beneath = dependencies.pinned(self._pin, beneath, self.commands, self.workspace.note)
        self.layer.move_onto(beneath)

    def _fill(self, layer: Layer) -> None:
        with layer.making():
            if layer is self._listed_layer:
                self._pip(layer, self._listed)
            else:
                if self._uv:
                    self._uv.install(layer)
                else:
                    # The project may depend on these, which no index has.
                    self._pip(layer, self._siblings)
                self.commands.install(layer, self._install_commands)
            if own := self.own_packages(layer):
                self.commands.run(layer, [f"pip uninstall --yes {' '.join(own)}"])
            # What an older pip leaves of an editable install.
            (layer.site / "easy-install.pth").unlink(missing_ok=True)
        _resolved.add(layer.folder)

    def _pip(self, layer: Layer, lines: Sequence[Line], *options: str) -> None:
        """Install some of the requirements, from the indexes that any of them names."""
        indexes = [line for line in self._required.lines if line.is_option]
        limits = [line for line in lines if line.constrains and not line.is_option]
        lines = [line for line in lines if not line.constrains and not line.is_option]
        hashed = [line for line in lines if "--hash" in line.text]
        problem = f"the requirements of commit {self.commands.commit[:8]} do not install"
        # pip takes hashes for all or for none.
        for part in filter(None, (hashed, [line for line in lines if line not in hashed])):
            with scratch.folder() as folder:
                named = requirements.arguments([*indexes, *limits, *part], folder)
                self.commands.install(
                    layer, [f"pip install {literal([*options, *named])}"], problem
                )

    @property
    def _beneath(self) -> list[Layer]:
        return [layer for layer in (self._shared, self._listed_layer) if layer]

    def forget_releases(self, builders: Iterable["Builder"]) -> bool:
        """Discard the layers in which an earlier command chose releases. Gives whether any were.

        One that all the builders share makes no difference between them.
        """
        common = set.intersection(*({layer.folder for layer in one._beneath} for one in builders))
        exact = self.wheel and all("==" in text for text in self.wheel.requirements)
        exact = exact and all("{wheel_file}" in text for text in self._install_commands)
        found = [self._shared] if self._shared and not exact else []
        pinned = all("==" in line.text or line.is_option for line in self._listed)
        found += [self._listed_layer] if self._listed_layer and not pinned else []
        found = [layer for layer in found if layer.folder not in common]
        found += [self.layer] if self._foreign_packages() else []
        stale = [layer for layer in found if layer.folder not in _resolved]
        for layer in stale:
            layers.discard(layer.folder)
        return bool(stale)

    def own_packages(self, layer: Layer) -> dict[str, Distribution]:
        """The layer's packages that came from this commit's checkout or build."""
        built = {wheel.name for wheel in wheels.all_in(self._cache)}
        return {
            name: package
            for name, package in layers.packages_in([layer.site]).items()
            if name in (built or {canonicalize_name(self._conf.project)})
            or self.layer.folder.name in (package.read_text("direct_url.json") or "")
        }

    def _foreign_packages(self) -> dict[str, Distribution]:
        own = self.own_packages(self.layer)
        return {n: one for n, one in layers.packages_in([self.layer.site]).items() if n not in own}

    def finish(self) -> Contents:
        """Install the project itself. Like `make`, this shares nothing."""
        if not (self.layer.folder / "installed").exists():
            with self.layer.changing():
                self._install()
                files.write(self.layer.folder / "installed", self._mark)
        own, site = self.own_packages(self.layer), self.layer.site
        origins = [json.loads(one.read_text("direct_url.json") or "{}") for one in own.values()]
        built = self.wheel or self._install_commands or (self.layer.folder / "has-tools").exists()
        editable = any(one.get("dir_info", {}).get("editable") for one in origins)
        in_place = not own or not built or editable
        leave_out = {
            site / file
            for package in self._foreign_packages().values()
            for file in package.files or ()
        }
        with contextlib.suppress(ValueError):
            leave_out.add(
                self._checkout / self.workspace.suite.relative_to(self.workspace.source.path)
            )
        # A suite can find the checkout through these, and run what is not installed.
        sources = (path.read_bytes() for path in self.workspace.suite.rglob("*.py"))
        if not in_place and not any(b"ASV_BUILD_DIR" in s or b"ASV_ENV_DIR" in s for s in sources):
            leave_out.add(self._checkout)
        root = self._source if in_place else site
        return Contents(
            root, self.layer.folder, in_place, frozenset(map(os.path.normpath, leave_out))
        )

    def _install(self) -> None:
        # What the build installed lies above the shared layer, and may not be what is asked for.
        hidden = (
            self._shared
            and self._foreign_packages().keys() & layers.packages_in([self._shared.site]).keys()
        )
        alone = self.environment.borrowed or (self._shared and not hidden)
        if self._uv and not alone:
            self._uv.install(self.layer)
        elif not self._uv:
            self._pip(self.layer, self._siblings, "--no-deps", "--force-reinstall")
        self.commands.run(self.layer, self._install_commands, "install" if alone else None)
        if self.wheel and self.wheel.name not in layers.packages_in([self.layer.site]):
            self.commands.run(self.layer, [uv.INSTALL_ALONE if self._uv else _INSTALL_ALONE])
