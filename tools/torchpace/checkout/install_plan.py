"""What must be installed for one commit, as its checkout and its built wheel tell."""

import dataclasses
import functools
import hashlib
import re
from pathlib import Path

from torchpace.asvlib import config
from torchpace.basics.variables import choosing_releases
from torchpace.checkout import dependencies, uv, wheels
from torchpace.checkout.commands import BuildCommands, is_pip
from torchpace.checkout.requirements import RequirementLine, Requirements
from torchpace.checkout.workspace import Workspace


class InstallPlan:
    """Each answer is read from the files on first use, so ask only once the commit is built.

    `pinned` is the name of the package that is pinned to another release, if any.
    """

    def __init__(
        self, workspace: Workspace, commands: BuildCommands, checkout: Path, pinned: str | None
    ) -> None:
        self._workspace, self._commands, self._environment = (
            workspace,
            commands,
            commands.environment,
        )
        self._checkout, self._pinned = checkout, pinned

    @functools.cached_property
    def wheel(self) -> wheels.Wheel | None:
        return wheels.project_in(self._commands.cache)

    @property
    def is_release(self) -> bool:
        """Whether the pin is of the project itself, whose release then replaces the build."""
        return bool(self.wheel and self.wheel.name == self._pinned)

    @functools.cached_property
    def requirements(self) -> Requirements:
        return Requirements(self._workspace, self._commands.commit, self._checkout)

    @functools.cached_property
    def uv_installer(self) -> uv.DependencyInstaller | None:
        """With uv, the dependencies are in place before the config's own install commands run."""
        if not self._environment.uses_uv or self.is_release:
            return None
        return uv.DependencyInstaller(
            self._workspace, self._commands, self._checkout, self.requirements
        )

    @functools.cached_property
    def install_commands(self) -> list[str]:
        """They may be none. A wheel that they leave out is installed afterwards, by itself."""
        configured: list[str] = self._workspace.conf.install_command
        borrowed = self._environment.borrowed
        if configured in ([], config.INSTALL) or self.is_release:
            needs_dependencies = self.wheel and self.wheel.requirements and not borrowed
            if needs_dependencies and not self.uv_installer:
                return [config.INSTALL_WITH_DEPENDENCIES]
            return []
        if not borrowed:
            return configured
        if not all("{wheel_file}" in command for command in configured):
            self._workspace.note(
                "with --python, the project alone is installed: not install_command"
            )
        return [] if self.wheel else ["python -m pip install --ignore-installed {build_dir}"]

    @functools.cached_property
    def requirement_lines(self) -> list[RequirementLine]:
        """The config's requirements, as pip is to be given them."""
        lines = self.requirements.lines
        if not self.wheel:
            return lines
        # Beside a wheel nothing is editable, so that all of the side's code lies in one place.
        lines = [
            dataclasses.replace(line, text=line.text.removeprefix("-e ")) if line.path else line
            for line in lines
        ]
        if any(line.constrains for line in lines):
            # Constraints hold for the project's own dependencies too.
            lines += map(RequirementLine, self.wheel.requirements)
        return lines

    @functools.cached_property
    def sibling_packages(self) -> list[RequirementLine]:
        """The checkout's packages that the requirements name, but for the one that is built."""
        built = self._commands.source if self.wheel or self.install_commands else None
        packages = (
            line for line in self.requirement_lines if not (line.is_option or line.constrains)
        )
        return [line for line in packages if line.path not in (None, built)]

    @property
    def build_digest(self) -> str:
        """A digest of the requirements that may be installed into the build's own layer.

        They cannot be in that layer's recipe, since only its checkout can tell what they are.
        """
        required = self.requirements
        lines = required.lines if self._environment.uses_uv else required.in_checkout
        texts = [required.portable(line) for line in lines]
        return hashlib.sha256(repr(texts).encode()).hexdigest()

    @functools.cached_property
    def dependencies_recipe(self) -> object:
        """All that decides what the layer of the project's dependencies holds."""
        source, commands, installer = (
            self._commands.source,
            self.install_commands,
            self.uv_installer,
        )
        of_commands = None
        if commands or installer:
            of_commands = dependencies.recipe_of_commands(source, self.wheel, commands)
        lines = self.requirements.lines if installer else self.sibling_packages
        recipe = of_commands, dependencies.recipe_of_lines(self.requirements, lines)
        if installer:
            return recipe, installer.recipe
        if re.search(r"\buv\b|--group", str(commands)):
            return recipe, [path.read_bytes() for path in uv.settings(source, self._checkout)]
        return recipe

    @functools.cached_property
    def requirements_recipe(self) -> object:
        """The same for the layer of the config's `requirements`."""
        of_lines = dependencies.recipe_of_lines(self.requirements, self.requirement_lines)
        return of_lines, choosing_releases()

    @property
    def can_share_dependencies(self) -> bool:
        """Whether the dependencies can go into a layer that other commits use too.

        The install commands must be plain pip, which can be run twice, and must need nothing of
        the build but its wheel.
        """
        commands = self.install_commands
        if self._environment.borrowed:
            return False
        if self.uv_installer:
            if self.uv_installer.from_checkout:
                return False
        elif not commands:
            return False
        plain_pip = all(is_pip(command.split(), "install") for command in commands)
        uses_build = any(name in str(commands) for name in ("{env_dir}/", "build_cache_dir"))
        needs_local_file = self.wheel and "file:" in str(self.wheel.requirements)
        return plain_pip and not (uses_build or needs_local_file)

    @property
    def dependencies_are_exact(self) -> bool:
        """Whether each names its version, so that the day of installing makes no difference."""
        return (
            self.wheel is not None
            and all("==" in text for text in self.wheel.requirements)
            and all("{wheel_file}" in command for command in self.install_commands)
        )

    @property
    def requirements_are_exact(self) -> bool:
        return all("==" in line.text or line.is_option for line in self.requirement_lines)
