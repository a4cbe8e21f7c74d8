"""Has uv install one commit's dependencies, as that commit's own files describe them.

`uv pip install` reads the project's indexes and sources, as `uv sync` does. Unlike `uv sync` it
also obeys UV_TORCH_BACKEND, so uv.lock is given to it as constraints.
"""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from torchpace.basics import pyproject
from torchpace.checkout import dependencies, layers
from torchpace.checkout.commands import Commands, literal
from torchpace.checkout.layers import Layer
from torchpace.checkout.workspace import Workspace

BUILD = "uv build --wheel --out-dir {build_cache_dir} {build_dir}"
# pip compiles too. Otherwise the first side to be imported would pay for it.
_INSTALL = "uv pip install --compile-bytecode"
INSTALL_ALONE = f"{_INSTALL} --no-deps {{wheel_file}}"

_SETTINGS = ("pyproject.toml", "uv.toml", "uv.lock")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


def settings(source: Path, checkout: Path) -> list[Path]:
    """The files that uv may read for the project in `source`. A workspace's lie above it."""
    folders = [one for one in (source, *source.parents) if one.is_relative_to(checkout)]
    return [folder / name for folder in folders for name in _SETTINGS if (folder / name).is_file()]


class Dependencies:
    """The config's `uv_groups` and `uv_extras` are None where it does not name them."""

    def __init__(self, workspace: Workspace, commands: Commands, checkout: Path) -> None:
        self._commands, self._note = commands, workspace.note
        self._suites, self._suites_recipe = dependencies.of_suite(workspace.requirements)
        self._groups = getattr(workspace.conf, "uv_groups", None)
        self._extras = getattr(workspace.conf, "uv_extras", None) or []
        self._files = settings(commands.source, checkout)
        self._own = pyproject.load(commands.source / "pyproject.toml")
        self._options = self._chosen()

    @property
    def recipe(self) -> object:
        return self._options, self._suites_recipe, [path.read_bytes() for path in self._files]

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
        return any({"path", "workspace"} & set(source) for source in sources)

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
            self._note(f"commit {self._commands.commit[:8]} has no {kind} {name} to install")
        return [f"--{kind}={name}" for name in found]

    def install(self, layer: Layer) -> None:
        source = self._commands.source
        names = _PACKAGING if "project" in self._own else (*_PACKAGING[1:], _PACKAGING[0])
        packaging = [f"--requirements={name}" for name in names if (source / name).is_file()][:1]
        if not packaging and not self._suites:
            return
        held, locked = self._held(layer), layer.folder / "constraints.txt"
        if "project" in self._own and any(path.name == "uv.lock" for path in self._files):
            export = "uv export --frozen --no-default-groups --no-hashes --no-emit-local"
            self._run(layer, export, *self._options, f"--output-file={locked}")
        lines = locked.read_text(encoding="utf-8").splitlines() if locked.exists() else []
        lines = [line for line in lines if line.partition("==")[0] not in held]
        lines += (f"{name}=={version}" for name, version in held.items())
        locked.write_text("\n".join(lines), encoding="utf-8")
        wanted = *packaging, *self._options, *self._suites
        self._run(layer, _INSTALL, "--no-editable", f"--constraints={locked}", *wanted)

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
