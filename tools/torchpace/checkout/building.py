"""Builds a commit into layers: the matrix's environment, dependencies, a pin, then the project.

What the config's `requirements` name lies between the dependencies and the pin.

Each layer is made from nothing and named after its recipe, so what was built before changes how
long a build takes and never what it gives. Commits with the same dependencies share that layer.
"""

import functools
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from torchpace.asvlib import config, environments
from torchpace.asvlib.environments import Environment
from torchpace.basics import files, scratch
from torchpace.basics.variables import choosing_releases
from torchpace.basics.version import VERSION
from torchpace.checkout import dependencies, layers, patching, requirements, uv, wheels
from torchpace.checkout.commands import BuildCommands, literal
from torchpace.checkout.contents import Contents
from torchpace.checkout.install_plan import InstallPlan
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.requirements import RequirementLine
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.suites.base import Suite

# Both sides of a comparison and an anchor may be in use at once.
_FEWEST_BUILDS = 4

# The folders of the layers that this process has made, whose releases were therefore chosen today.
_fresh_layers: set[Path] = set()


@functools.cache
def foundation(environment: Environment) -> Interpreter:
    """The lowest layer: the matrix's environment, which is created if it is missing."""
    environment.create()
    interpreter = Interpreter.of(environment.executable, environment.variables(building=False))
    runner = interpreter.packages().get("asv-runner")
    if not environment.borrowed and (runner is None or runner.version != environments.RUNNER):
        has = f"asv_runner {runner.version}" if runner else "no asv_runner"
        wanted = f"asv_runner=={environments.RUNNER}"
        raise UsageError(
            f"{environment.executable} has {has}, and torchpace needs {wanted}. Ask for that in"
            " the config's matrix"
        )
    return interpreter


class Builder:
    """Builds one commit, perhaps with one package pinned to another release.

    Call `make` unless it `is_made`, then `provide`, then `finish`.
    """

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
        environments_folder = environment.path.parent
        builds_folder = environments_folder.with_name(f"b{environments_folder.name}")
        self.layer = Layer(builds_folder, foundation(environment), recipe)
        self.layer.use(max(_FEWEST_BUILDS, getattr(conf, "build_cache_size", 0)))
        self.checkout = self.layer.folder / "project"
        self._source = self.checkout / conf.repo_subdir
        self._cache = self.layer.folder / "asv-build-cache"
        # Written once the project is installed, with the plan's `build_digest`.
        self._installed_stamp = self.layer.folder / "installed"
        # Exists if the build commands installed packages of their own.
        self._tools_stamp = self.layer.folder / "has-tools"
        self.commands = BuildCommands(
            environment=environment,
            commit=commit,
            source=self._source,
            cache=self._cache,
            timeout=conf.install_timeout,
            protected=workspace.protected,
        )
        self.plan = InstallPlan(workspace, self.commands, self.checkout, self._pinned)

    def make(self, made: Sequence["Builder"]) -> None:
        """Check out and build. This changes nothing shared, so two builders may do it at once.

        The wheel of one that is `made` already may save the build.
        """
        with self.layer.making():
            self.workspace.source.check_out(self.commands.commit, self.checkout)
            self._cache.mkdir()
            self.commands.run(self.layer, self._conf.uninstall_command or [])
            # `pip wheel` would build the dependencies' wheels too, which few configs install.
            installs_all_wheels = "build_cache_dir" in str(self._conf.install_command)
            no_deps_for = None if installs_all_wheels else "wheel"
            if not any(map(self._patch_wheel_of, made)):
                self.commands.run(self.layer, self._build_commands(), no_deps_for)
            wheel = wheels.project_in(self._cache)
            if self._pinned == (wheel.name if wheel else canonicalize_name(self._conf.project)):
                # A release of the project itself takes the place of the commit's build.
                shutil.rmtree(self._cache)
                download = f"pip wheel --no-deps -w {{build_cache_dir}} {self._pin}"
                self.commands.run(self.layer, [download], problem=f"{self._pin} does not install")
            if layers.packages_in([self.layer.site]):
                self._tools_stamp.touch()
        _fresh_layers.add(self.layer.folder)

    def _patch_wheel_of(self, other: "Builder") -> bool:
        suites = self.workspace.suites
        # A suite that can find the checkout would miss what a build leaves there.
        if self._conf.build_command != config.BUILD or any(map(_can_find_the_checkout, suites)):
            return False
        wheel = None if self._pin or other._pin else other.plan.wheel
        places = [suite.places[0] for suite in suites if suite.places]
        # A suite that is the whole project has the build's own scripts in it.
        places = [p for p in places if not self._source.is_relative_to(self.checkout / p)]
        return wheel is not None and patching.patch(
            wheel.path, other.checkout, self.checkout, places, self._cache
        )

    def is_made(self) -> bool:
        if not self.layer.complete:
            return False
        stamp = self._installed_stamp
        return not stamp.exists() or stamp.read_text() == self.plan.build_digest

    def _build_commands(self) -> list[str]:
        commands: list[str] = self._conf.build_command
        if self.environment.borrowed and commands and "build_cache_dir" not in str(commands):
            self.workspace.note("build_command makes no wheel, so with --python it is left out")
            return config.BUILD
        return [uv.BUILD] if self.environment.uses_uv and commands == config.BUILD else commands

    def provide(self) -> None:
        """Lay the dependencies and the pin beneath the build."""
        beneath = foundation(self.environment)
        for layer in self._shared_layers:
            layer.use(dependencies.LAYERS_KEPT)
            # pip left out whatever the layer beneath had then, so a new one there outdates this.
            beneath_is_new = isinstance(beneath, Layer) and beneath.folder in _fresh_layers
            if not layer.complete or (beneath_is_new and layer.folder not in _fresh_layers):
                self._fill(layer)
            beneath = layer
        if self._pin and not self.plan.is_release:
            beneath = dependencies.pinned_layer(
                self._pin, beneath, self.commands, self.workspace.note
            )
        self.layer.move_onto(beneath)

    @property
    def _shared_layers(self) -> list[Layer]:
        """Those that other commits may use too, lowest first."""
        return [layer for layer in (self._dependencies_layer, self._requirements_layer) if layer]

    @functools.cached_property
    def _dependencies_layer(self) -> Layer | None:
        """None where the dependencies must go into the build's own layer, or there are none."""
        # Without a wheel, installing builds the project, and may need what the build installed.
        needs_build_tools = not self.plan.wheel and self._tools_stamp.exists()
        if not self.plan.can_share_dependencies or needs_build_tools:
            return None
        folder = self.environment.path / "dependencies"
        return Layer(folder, foundation(self.environment), self.plan.dependencies_recipe)

    @functools.cached_property
    def _requirements_layer(self) -> Layer | None:
        """The layer for the config's `requirements`. uv installs those with the dependencies."""
        if not self.plan.requirements.lines or self.environment.borrowed or self.plan.uv_installer:
            return None
        beneath = self._dependencies_layer or foundation(self.environment)
        return Layer(self.environment.path / "requirements", beneath, self.plan.requirements_recipe)

    def _fill(self, layer: Layer) -> None:
        with layer.making():
            if layer is self._requirements_layer:
                self._pip_install(layer, self.plan.requirement_lines)
            else:
                if self.plan.uv_installer:
                    self.plan.uv_installer.install(layer)
                else:
                    # The project may depend on these, which no index has.
                    self._pip_install(layer, self.plan.sibling_packages)
                self.commands.install(layer, self.plan.install_commands)
            # Other commits will use this layer, so none of this one's code may stay in it.
            if names := self.own_packages(layer):
                self.commands.run(layer, [f"pip uninstall --yes {' '.join(names)}"])
            # What an older pip leaves of an editable install.
            (layer.site / "easy-install.pth").unlink(missing_ok=True)
        _fresh_layers.add(layer.folder)

    def _pip_install(self, layer: Layer, lines: Sequence[RequirementLine], *options: str) -> None:
        """Install some of the requirements, from the indexes that any of them names."""
        indexes = [line for line in self.plan.requirements.lines if line.is_option]
        constraints = [line for line in lines if line.constrains and not line.is_option]
        packages = [line for line in lines if not line.constrains and not line.is_option]
        problem = f"the requirements of commit {self.commands.commit[:8]} do not install"
        for batch in _split_by_hashes(packages):
            with scratch.folder() as folder:
                arguments = requirements.arguments([*indexes, *constraints, *batch], folder)
                command = f"pip install {literal([*options, *arguments])}"
                self.commands.install(layer, [command], problem)

    def finish(self) -> Contents:
        """Install the project itself. Like `make`, this shares nothing."""
        if not self._installed_stamp.exists():
            with self.layer.changing():
                self._install()
                files.write(self._installed_stamp, self.plan.build_digest)
        is_checkout = self._is_imported_from_checkout()
        return Contents(
            root=self._source if is_checkout else self.layer.site,
            folder=self.layer.folder,
            is_checkout=is_checkout,
            leave_out=frozenset(map(os.path.normpath, self._paths_to_leave_out(is_checkout))),
        )

    def _install(self) -> None:
        plan = self.plan
        has_dependencies = self.environment.borrowed or self._sees_shared_dependencies()
        if not plan.uv_installer:
            self._pip_install(self.layer, plan.sibling_packages, "--no-deps", "--force-reinstall")
        elif not has_dependencies:
            plan.uv_installer.install(self.layer)
        no_deps_for = "install" if has_dependencies else None
        self.commands.run(self.layer, plan.install_commands, no_deps_for)
        if plan.wheel and plan.wheel.name not in layers.packages_in([self.layer.site]):
            command = uv.INSTALL_ALONE if plan.uv_installer else config.INSTALL_ALONE
            self.commands.run(self.layer, [command])

    def _sees_shared_dependencies(self) -> bool:
        """A package that the build installed hides the shared one, and may be the wrong release."""
        if not self._dependencies_layer:
            return False
        shared = layers.packages_in([self._dependencies_layer.site])
        return shared.keys().isdisjoint(self._foreign_packages())

    def _is_imported_from_checkout(self) -> bool:
        """Whether nothing of the project is installed, or it is installed as editable."""
        packages = self.own_packages(self.layer)
        built = self.plan.wheel or self.plan.install_commands or self._tools_stamp.exists()
        return not (packages and built) or any(map(_is_editable, packages.values()))

    def _paths_to_leave_out(self, is_checkout: bool) -> set[Path]:
        """The files and folders of the layer that are not part of the code to be measured."""
        suites = self.workspace.suites
        paths = {
            self.layer.site / file
            for package in self._foreign_packages().values()
            for file in package.files or ()
        }
        paths.update(self.checkout / suite.places[0] for suite in suites if suite.places)
        if not is_checkout and not any(map(_can_find_the_checkout, suites)):
            paths.add(self.checkout)
        return paths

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
        """The other packages in the build's own layer: its tools, or unshared dependencies."""
        project_packages = self.own_packages(self.layer)
        installed = layers.packages_in([self.layer.site])
        return {
            name: package for name, package in installed.items() if name not in project_packages
        }

    @property
    def asked_for(self) -> object:
        """Equal for commits that ask for the same dependencies and requirements."""
        return self.plan.dependencies_recipe, self.plan.requirements_recipe

    def forget_releases(self, builders: Iterable["Builder"]) -> bool:
        """Discard the layers in which an earlier run chose releases. Returns whether it found any.

        A layer that all the builders share makes no difference between them, and is kept.
        """
        common = set.intersection(
            *({layer.folder for layer in builder._shared_layers} for builder in builders)
        )
        stale = self._folders_with_chosen_releases() - common - _fresh_layers
        for folder in stale:
            layers.discard(folder)
        return bool(stale)

    def _folders_with_chosen_releases(self) -> set[Path]:
        """Those of the layers where the installer was free to choose some package's version."""
        folders = set()
        if self._dependencies_layer and not self.plan.dependencies_are_exact:
            folders.add(self._dependencies_layer.folder)
        if self._requirements_layer and not self.plan.requirements_are_exact:
            folders.add(self._requirements_layer.folder)
        if self._foreign_packages():
            folders.add(self.layer.folder)
        return folders


def _split_by_hashes(lines: Sequence[RequirementLine]) -> list[list[RequirementLine]]:
    """One call of pip takes hashes for all of its packages or for none."""
    hashed = [line for line in lines if "--hash" in line.text]
    unhashed = [line for line in lines if "--hash" not in line.text]
    return [batch for batch in (hashed, unhashed) if batch]


def _is_editable(package: Distribution) -> bool:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    return bool(origin.get("dir_info", {}).get("editable"))


def _can_find_the_checkout(suite: Suite) -> bool:
    """Through these variables, a suite can run code of the checkout that is not installed."""
    sources = (path.read_bytes() for path in suite.sources())
    return any(b"ASV_BUILD_DIR" in source or b"ASV_ENV_DIR" in source for source in sources)
