"""Has uv install one commit's dependencies, as that commit's own files describe them.

With a uv.lock that is `uv sync`. Without one it is `uv pip install`, which reads the same indexes
and sources, but resolves for this machine alone and around the matrix's pins.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchpace.basics import files, pyproject, scratch
from torchpace.checkout import layers, requirements
from torchpace.checkout.commands import Commands, literal
from torchpace.checkout.layers import Layer
from torchpace.checkout.requirements import Line, Requirements
from torchpace.checkout.workspace import Workspace

BUILD = "uv build --wheel --out-dir {build_cache_dir} {build_dir}"
# pip compiles too. Otherwise the first side to be imported would pay for it.
_INSTALL = "uv pip install --compile-bytecode"
INSTALL_ALONE = f"{_INSTALL} --no-deps {{wheel_file}}"

_SETTINGS = ("pyproject.toml", "uv.toml", "uv.lock")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
# What UV_TORCH_BACKEND chooses a build of.
_OF_TORCH = ("torch", "torchao", "torchaudio", "torchcodec", "torchvision", "xformers")


def settings(source: Path, checkout: Path, names: Sequence[str] = _SETTINGS) -> list[Path]:
    """The files that uv may read for the project in `source`. A workspace's lie above it."""
    folders = [one for one in (source, *source.parents) if one.is_relative_to(checkout)]
    return [folder / name for folder in folders for name in names if (folder / name).is_file()]


class Dependencies:
    """The config's `uv_groups` and `uv_extras` are None where it does not name them."""

    def __init__(
        self, workspace: Workspace, commands: Commands, checkout: Path, required: Requirements
    ) -> None:
        self._commands, self._note = commands, workspace.caveat
        self._required = required
        self._groups = getattr(workspace.conf, "uv_groups", None)
        self._extras = getattr(workspace.conf, "uv_extras", None) or []
        self._files = settings(commands.source, checkout)
        self._own = pyproject.load(commands.source / "pyproject.toml")
        self._options = self._chosen()

    @property
    def recipe(self) -> object:
        return self._options, [path.read_bytes() for path in self._files]

    @property
    def from_checkout(self) -> bool:
        """Whether a dependency may be a folder of this commit, which no other commit can share."""
        projects = (pyproject.load(path) for path in self._files if path.name == "pyproject.toml")
        sources = [
            source
            for data in projects
            for entry in pyproject.table(data, "tool.uv.sources").values()
            for source in (entry if isinstance(entry, list) else [entry])
        ]
        members = "project" not in self._own and pyproject.table(self._own, "tool.uv.workspace")
        local = any({"path", "workspace"} & set(source) for source in sources)
        return bool(local or members or self._required.own)

    def _chosen(self) -> list[str]:
        """Older commits may lack a group or an extra, and must still build."""
        tool = pyproject.table(self._own, "tool.uv")
        groups = list(pyproject.table(self._own, "dependency-groups"))
        groups += ["dev"] if "dev-dependencies" in tool else []
        default = tool.get("default-groups", ["dev"] if "dev" in groups else [])
        wanted = self._groups
        if wanted is None:
            wanted = groups if default == "all" else default
        project = pyproject.table(self._own, "project")
        static = project and "optional-dependencies" not in project.get("dynamic", ())
        extras = list(project.get("optional-dependencies", ())) if static else self._extras
        return [
            *self._having("group", wanted, groups),
            *self._having("extra", self._extras, extras),
        ]

    def _having(self, kind: str, wanted: Sequence[str], known: Sequence[str]) -> list[str]:
        found = [one for one in wanted if canonicalize_name(one) in map(canonicalize_name, known)]
        for name in sorted(set(wanted) - set(found)):
            self._note(f"Commit {self._commands.commit[:8]} has no {kind} {name} to install.")
        return [f"--{kind}={name}" for name in found]

    def install(self, layer: Layer) -> None:
        held = self._held(layer)
        managed = "project" in self._own or pyproject.table(self._own, "tool.uv.workspace")
        with scratch.folder() as folder:
            if managed and any(path.name == "uv.lock" for path in self._files):
                with self._keeping_the_lock():
                    lines, options = self._sync(layer, held, folder), []
            else:
                lines, options = [], self._unlocked(folder)
            lines += self._required.lines
            if options or any(not line.constrains for line in lines):
                lines += (Line(f"{name}=={number}", True) for name, number in held.items())
                options += requirements.arguments(lines, folder)
                self._run(layer, _INSTALL, "--no-editable", *options)

    def _sync(self, layer: Layer, held: Iterable[str], folder: Path) -> list[Line]:
        """Gives what is left to install, and the lock's releases as constraints.

        `uv sync` ignores UV_TORCH_BACKEND. So unless the lock names a build, torch is left out.
        """

        def locked(*pruned: str) -> list[tuple[str, str]]:
            export = "uv export --project=. --format=requirements-txt --no-hashes --no-emit-local"
            pruning = (f"--prune={name}" for name in pruned)
            self._run(layer, export, *chosen, *pruning, f"--output-file={folder / 'locked.txt'}")
            found = re.finditer(r"^(\w[\w.-]*).*", files.read(folder / "locked.txt"), re.MULTILINE)
            return [(line[1], line[0]) for line in found]

        chosen = "--no-default-groups", *self._options
        whole = locked()
        names, later = {name for name, _ in whole}, set()
        if self._commands.variables(layer, building=True).get("UV_TORCH_BACKEND"):
            built = {name for name, text in whole if re.search("[+@]", text)}
            later = names.intersection(_OF_TORCH).difference(built, held)
        pruned = later | names.intersection(held)
        left_out = names - {name for name, _ in locked(*pruned)} if pruned else ()
        sync = "uv sync --project=. --inexact --no-install-project --no-editable --compile-bytecode"
        self._run(layer, sync, *chosen, *(f"--no-install-package={name}" for name in left_out))
        return [Line(text, name not in later) for name, text in whole if name not in held]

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

    def _unlocked(self, folder: Path) -> list[str]:
        """The arguments that name the project's dependencies."""
        last = _PACKAGING[:1] if "build-system" in self._own else ()
        names = _PACKAGING if "project" in self._own else (*_PACKAGING[1:], *last)
        found = [name for name in names if (self._commands.source / name).is_file()]
        options = [*(f"--requirements={name}" for name in found[:1]), *self._options]
        if extras := self._own_extras():
            # uv would look for the project itself on the index.
            files.write(folder / "itself.txt", f"{self._own['project']['name']}; os_name == 'none'")
            options += [f"--overrides={folder / 'itself.txt'}"]
            options += (f"--extra={name}" for name in sorted(extras - {""}))
        return options

    def _own_extras(self) -> set[str]:
        """Those that the chosen groups ask of the project itself. "" is the project with none."""
        name = canonicalize_name(pyproject.table(self._own, "project").get("name", ""))
        tables = pyproject.table(self._own, "dependency-groups").items()
        groups: dict[str, list[object]] = {canonicalize_name(key): list(one) for key, one in tables}
        older = pyproject.table(self._own, "tool.uv").get("dev-dependencies", [])
        groups["dev"] = groups.get("dev", []) + older
        chosen = (one.removeprefix("--group=") for one in self._options if one[2] == "g")
        waiting: list[object] = [{"include-group": group} for group in chosen]
        found = set()
        while waiting:
            match waiting.pop():
                case {"include-group": str(group)}:
                    waiting += groups.pop(canonicalize_name(group), [])
                case str(text):
                    with contextlib.suppress(InvalidRequirement):
                        wanted = Requirement(text)
                        if canonicalize_name(wanted.name) == name:
                            found |= {"", *wanted.extras}
        return found

    def _held(self, layer: Layer) -> dict[str, str]:
        """The matrix's pins, and its torch, which an extension may have been compiled against.

        uv sees no layer beneath, and would put another release over them.
        """
        found = layer.beneath.packages()
        pinned = {
            canonicalize_name(name.removeprefix("pip+"))
            for name, version in self._commands.environment.requirements.items()
            if version or name.removeprefix("pip+") == "torch"
        }
        return {name: layers.version(found[name]) for name in sorted(pinned & found.keys())}

    def _run(self, layer: Layer, command: str, *arguments: str) -> None:
        self._commands.run(layer, [f"{command} {literal(arguments)}"])
