"""Has uv install one commit's dependencies, as that commit's own files describe them.

With a uv.lock that is `uv sync`. Without one it is `uv pip install`, which reads the same indexes
and sources, but resolves for this machine alone and around the matrix's pins.
"""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchpace.basics import files, pyproject, scratch
from torchpace.checkout import layers, requirements
from torchpace.checkout.commands import BuildCommands, literal
from torchpace.checkout.layers import Layer
from torchpace.checkout.requirements import RequirementLine, Requirements
from torchpace.checkout.workspace import Workspace

BUILD = "uv build --wheel --out-dir {build_cache_dir} {build_dir}"
# pip compiles too. Otherwise the first side to be imported would pay for it.
_INSTALL = "uv pip install --compile-bytecode"
INSTALL_ALONE = f"{_INSTALL} --no-deps {{wheel_file}}"
_EXPORT = (
    "uv export --project=. --format=requirements-txt --no-hashes --no-emit-local"
    " --no-default-groups"
)
_SYNC = (
    "uv sync --project=. --inexact --no-install-project --no-editable --compile-bytecode"
    " --no-default-groups"
)

_SETTINGS = ("pyproject.toml", "uv.toml", "uv.lock")
# What UV_TORCH_BACKEND chooses a build of.
_TORCH_PACKAGES = ("torch", "torchao", "torchaudio", "torchcodec", "torchvision", "xformers")


def settings(source: Path, checkout: Path, names: Sequence[str] = _SETTINGS) -> list[Path]:
    """The files that uv may read for the project in `source`. A workspace's lie above it."""
    folders = [folder for folder in (source, *source.parents) if folder.is_relative_to(checkout)]
    return [folder / name for folder in folders for name in names if (folder / name).is_file()]


class DependencyInstaller:
    """Installs the project's dependencies, its chosen groups and extras, and the requirements."""

    def __init__(
        self, workspace: Workspace, commands: BuildCommands, checkout: Path, required: Requirements
    ) -> None:
        self._commands, self._note = commands, workspace.caveat
        self._requirements = required
        # None means uv's default groups.
        self._groups = getattr(workspace.conf, "uv_groups", None)
        self._extras = getattr(workspace.conf, "uv_extras", None) or []
        self._files = settings(commands.source, checkout)
        self._pyproject = pyproject.load(commands.source / "pyproject.toml")
        self._options = self._group_and_extra_options()

    @property
    def recipe(self) -> object:
        return self._options, [path.read_bytes() for path in self._files]

    @property
    def from_checkout(self) -> bool:
        """Whether a dependency may be a folder of this commit, which no other commit can share."""
        projects = (pyproject.load(path) for path in self._files if path.name == "pyproject.toml")
        sources = [
            source
            for project in projects
            for entry in pyproject.table(project, "tool.uv.sources").values()
            for source in (entry if isinstance(entry, list) else [entry])
        ]
        members = "project" not in self._pyproject and pyproject.table(
            self._pyproject, "tool.uv.workspace"
        )
        has_local_source = any({"path", "workspace"} & set(source) for source in sources)
        return bool(has_local_source or members or self._requirements.in_checkout)

    def _group_and_extra_options(self) -> list[str]:
        """`--group` and `--extra` for those that the config wants and the commit has."""
        tool = pyproject.table(self._pyproject, "tool.uv")
        groups = list(pyproject.table(self._pyproject, "dependency-groups"))
        if "dev-dependencies" in tool:
            groups.append("dev")
        default = tool.get("default-groups", ["dev"] if "dev" in groups else [])
        wanted = self._groups
        if wanted is None:
            wanted = groups if default == "all" else default
        project = pyproject.table(self._pyproject, "project")
        extras_are_static = project and "optional-dependencies" not in project.get("dynamic", ())
        extras = (
            list(project.get("optional-dependencies", ())) if extras_are_static else self._extras
        )
        return [
            *self._options_for("group", wanted, groups),
            *self._options_for("extra", self._extras, extras),
        ]

    def _options_for(self, kind: str, wanted: Sequence[str], known: Sequence[str]) -> list[str]:
        """Older commits may lack a group or an extra, and must still build."""
        present = [
            name for name in wanted if canonicalize_name(name) in map(canonicalize_name, known)
        ]
        for name in sorted(set(wanted) - set(present)):
            self._note(f"Commit {self._commands.commit[:8]} has no {kind} {name} to install.")
        return [f"--{kind}={name}" for name in present]

    def install(self, layer: Layer) -> None:
        held = self._held_versions(layer)
        managed = "project" in self._pyproject or pyproject.table(
            self._pyproject, "tool.uv.workspace"
        )
        with scratch.folder() as folder:
            if managed and any(path.name == "uv.lock" for path in self._files):
                with self._keeping_the_lock():
                    lines, options = self._sync(layer, held, folder), []
            else:
                lines, options = [], self._unlocked_options(folder)
            lines += self._requirements.lines
            if options or any(not line.constrains for line in lines):
                lines += (
                    RequirementLine(f"{name}=={version}", constrains=True)
                    for name, version in held.items()
                )
                options += requirements.arguments(lines, folder)
                self._run(layer, _INSTALL, "--no-editable", *options)

    def _sync(self, layer: Layer, held: Collection[str], folder: Path) -> list[RequirementLine]:
        """Run `uv sync`. Returns what is left to install, and the lock's releases as constraints.

        `uv sync` ignores UV_TORCH_BACKEND. So unless the lock names a build, torch is left out.
        """
        locked = self._export(layer, folder)
        names = {name for name, _ in locked}
        deferred: set[str] = set()
        if self._commands.variables(layer, building=True).get("UV_TORCH_BACKEND"):
            with_build = {name for name, text in locked if re.search("[+@]", text)}
            deferred = names.intersection(_TORCH_PACKAGES).difference(with_build, held)
        skipping = []
        if pruned := deferred | names.intersection(held):
            # What only these packages need is left out with them.
            remaining = {name for name, _ in self._export(layer, folder, pruned)}
            skipping = [f"--no-install-package={name}" for name in names - remaining]
        self._run(layer, _SYNC, *self._options, *skipping)
        return [
            RequirementLine(text, constrains=name not in deferred)
            for name, text in locked
            if name not in held
        ]

    def _export(
        self, layer: Layer, folder: Path, pruned: Iterable[str] = ()
    ) -> list[tuple[str, str]]:
        """The lock's packages: each one's name, and its line for a requirements file."""
        output = folder / "locked.txt"
        pruning = (f"--prune={name}" for name in pruned)
        self._run(layer, _EXPORT, *self._options, *pruning, f"--output-file={output}")
        lines = re.finditer(r"^(\w[\w.-]*).*", files.read(output), re.MULTILINE)
        return [(line[1], line[0]) for line in lines]

    @contextlib.contextmanager
    def _keeping_the_lock(self) -> Iterator[None]:
        """uv brings a lock up to date with pyproject.toml. The checkout must stay the commit's."""
        locks = {path: path.read_bytes() for path in self._files if path.name == "uv.lock"}
        try:
            yield
        finally:
            (self._commands.source / "uv.lock").unlink(missing_ok=True)
            for path, content in locks.items():
                with files.naming(path):
                    path.write_bytes(content)

    def _unlocked_options(self, folder: Path) -> list[str]:
        """The arguments that name the project's dependencies."""
        packaging = self._packaging_file()
        options = [f"--requirements={packaging}"] if packaging else []
        options += self._options
        if extras := self._extras_of_groups():
            # uv would look for the project itself on the index.
            files.write(
                folder / "itself.txt", f"{self._pyproject['project']['name']}; os_name == 'none'"
            )
            options += [f"--overrides={folder / 'itself.txt'}"]
            options += (f"--extra={name}" for name in sorted(extras - {""}))
        return options

    def _packaging_file(self) -> str | None:
        """The file that declares the project's dependencies."""
        if "project" in self._pyproject:
            return "pyproject.toml"
        for name in ("setup.py", "setup.cfg"):
            if (self._commands.source / name).is_file():
                return name
        return "pyproject.toml" if "build-system" in self._pyproject else None

    def _extras_of_groups(self) -> set[str]:
        """The project's own extras that the chosen groups ask for. "" is the project with none."""
        project_name = canonicalize_name(
            pyproject.table(self._pyproject, "project").get("name", "")
        )
        tables = pyproject.table(self._pyproject, "dependency-groups").items()
        groups: dict[str, list[object]] = {
            canonicalize_name(key): list(entries) for key, entries in tables
        }
        legacy_dev = pyproject.table(self._pyproject, "tool.uv").get("dev-dependencies", [])
        groups["dev"] = groups.get("dev", []) + legacy_dev
        chosen = (
            option.removeprefix("--group=")
            for option in self._options
            if option.startswith("--group=")
        )
        waiting: list[object] = [{"include-group": group} for group in chosen]
        extras = set()
        while waiting:
            match waiting.pop():
                case {"include-group": str(group)}:
                    waiting += groups.pop(canonicalize_name(group), [])
                case str(text):
                    with contextlib.suppress(InvalidRequirement):
                        requirement = Requirement(text)
                        if canonicalize_name(requirement.name) == project_name:
                            extras |= {"", *requirement.extras}
        return extras

    def _held_versions(self, layer: Layer) -> dict[str, str]:
        """The matrix's pins, and its torch, which an extension may have been compiled against.

        uv sees no layer beneath, and would put another release over them.
        """
        beneath = layer.beneath.packages()
        pinned = {
            canonicalize_name(name.removeprefix("pip+"))
            for name, version in self._commands.environment.requirements.items()
            if version or name.removeprefix("pip+") == "torch"
        }
        return {name: layers.version(beneath[name]) for name in sorted(pinned & beneath.keys())}

    def _run(self, layer: Layer, command: str, *arguments: str) -> None:
        self._commands.run(layer, [f"{command} {literal(arguments)}"])
