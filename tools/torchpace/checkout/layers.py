"""A layer is a small virtual environment that sees the packages of those beneath it.

Whatever pip installs goes into the layer, so those beneath are never changed and can be shared.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

from torchpace.asvlib.environments import Command
from torchpace.basics import files, scratch
from torchpace.basics.variables import inherited
from torchpace.errors import BuildError, UsageError, failed_command
from torchpace.sandbox.guard import Guard
from torchpace.sandbox.processes import Supervised
from torchpace.sandbox.secrets import Secrets

_DESCRIBE = """
import json, os, site, sys, sysconfig
own = [*site.getsitepackages(), site.getusersitepackages()]
sites = [path for path in sys.path if path in own or path.endswith("/site-packages")]
scheme = "venv" if "venv" in sysconfig.get_scheme_names() else "posix_prefix"
inner = os.path.relpath(sysconfig.get_path("purelib", scheme, {"base": "/x"}), "/x")
print(json.dumps([sites, inner, sys.version, os.path.realpath(sys.executable)]))
"""
LINK = "_torchpace_beneath.pth"
# Some CI systems cache only the checkout, so these may point into it and must stay writable.
_INSTALLERS_CACHES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "XDG_CACHE_HOME")


class Interpreter:
    """A Python and the packages that it sees."""

    def __init__(
        self, executable: Path, sites: Sequence[Path], inner: str, version: object
    ) -> None:
        # `programs` are its folders for PATH. In both lists, its own folder comes first.
        self.executable, self.sites, self.programs = executable, list(sites), [executable.parent]
        # The relative path of site-packages in a virtual environment of this Python.
        self.inner = inner
        # Changes when the layers on it must be made again.
        self.identity = repr([str(executable), version])

    @classmethod
    def of(cls, executable: Path, variables: Mapping[str, str]) -> "Interpreter":
        executable = plainly_named(executable.parents[1]) / executable.parent.name / executable.name
        process = subprocess.run([executable, "-c", _DESCRIBE], env=variables, capture_output=True)
        if process.returncode:
            raise UsageError(f"{executable} cannot be run: {process.stderr.decode()[-300:]}")
        sites, inner, *version = json.loads(process.stdout.splitlines()[-1])
        return cls(executable, [plainly_named(Path(site)) for site in sites], inner, version)

    def packages(self) -> dict[str, importlib.metadata.Distribution]:
        """By name, the copy of each that would be imported."""
        return packages_in(self.sites)

    def activated(self, variables: Mapping[str, str]) -> dict[str, str]:
        path = [*map(str, self.programs), *os.get_exec_path(variables)]
        return {**variables, "PATH": os.pathsep.join(path)}


class Layer(Interpreter):
    """Its folder lies in `view`, and is named by a digest of `recipe` and of what is beneath.

    So `recipe` must hold all that decides the layer's contents.
    """

    def __init__(self, view: Path, beneath: Interpreter, recipe: object) -> None:
        name = hashlib.sha256(repr([beneath.identity, recipe]).encode()).hexdigest()[:12]
        self.folder = view / name
        self.site = self.folder / beneath.inner
        super().__init__(self.folder / "bin" / "python", [], beneath.inner, None)
        self._lie_on(beneath)

    def _lie_on(self, beneath: Interpreter) -> None:
        self.beneath = beneath
        self.sites = [self.site, *beneath.sites]
        self.programs = [self.executable.parent, *beneath.programs]

    def move_onto(self, beneath: Interpreter) -> None:
        """Make the layer see these packages, in place of those that it saw before."""
        self._lie_on(beneath)
        folders = [str(site) for site in beneath.sites]
        line = f"import site; [*map(site.addsitedir, {folders!a})]\n"
        files.write(self.site / LINK, line)

    @property
    def complete(self) -> bool:
        return (self.folder / "complete").exists()

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """Start from nothing. A layer that is interrupted is never complete, and is made anew."""
        discard(self.folder)
        arguments = [str(self.beneath.executable), "-m", "venv", "--without-pip", str(self.folder)]
        command = Command(arguments, variables={}, statuses={0}, folder=None)
        self.run(command, inherited(), self.folder.parent, "cannot make a venv")
        self.move_onto(self.beneath)
        # Without these, `pip` would be that of a layer beneath, and would install into that layer.
        for name in ("pip", "pip3", self.site.parent.name.replace("python", "pip")):
            shim = self.executable.with_name(name)
            files.write(shim, f'#!/bin/sh\nexec {shlex.quote(str(self.executable))} -m pip "$@"\n')
            shim.chmod(0o755)
        with self.changing():
            yield

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        (self.folder / "complete").unlink(missing_ok=True)
        yield
        (self.folder / "complete").touch()

    def use(self, keep: int) -> None:
        """Count this layer as the newest in its parent folder, and keep only the newest `keep`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        os.utime(self.folder)
        newest = sorted(self.folder.parent.iterdir(), key=lambda path: -path.stat().st_mtime_ns)
        for folder in newest[keep:]:
            discard(folder)

    def run(
        self,
        command: Command,
        variables: Mapping[str, str],
        folder: Path,
        problem: str,
        timeout: float | None = None,
        read_only: Sequence[Path] = (),
        writable: Sequence[Path] = (),
    ) -> None:
        """Of `read_only`, the command may change only this layer and `writable`."""
        # uv would otherwise go by the project's .python-version, or by the user's variables.
        this_venv = dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(self.folder))
        variables = self.activated({**variables, **this_venv, "UV_PYTHON": str(self.executable)})
        caches = [folder / variables[name] for name in _INSTALLERS_CACHES if variables.get(name)]
        with tempfile.TemporaryFile() as output, scratch.folder() as temporary:
            try:
                for cache in caches:
                    cache.mkdir(parents=True, exist_ok=True)
                process = Guard(read_only, temporary, [self.folder, *writable, *caches]).start(
                    command.arguments,
                    variables | command.variables,
                    cwd=folder / (command.folder or ""),
                    stdout=output,
                    stderr=output,
                )
            except OSError as error:
                raise BuildError(f"{problem}: {error}") from None
            failure = _wait_for(process, command, output.fileno(), timeout)
            if failure:
                output.seek(0)
                printed = output.read().decode(errors="replace")
                message = failed_command(problem, command.arguments, failure, printed)
                raise BuildError(Secrets(variables, command.variables).in_text(message))


def _wait_for(
    process: Supervised, command: Command, output: int, timeout: float | None
) -> str | None:
    """Returns how the command went wrong, if it did. As in asv, the timeout is for silence."""
    printed = 0
    try:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(timeout)
                return None if command.statuses is None or status in command.statuses else "failed"
            before, printed = printed, os.fstat(output).st_size
            if printed == before:
                return "timed out"
    finally:
        process.end()


def discard(folder: Path) -> None:
    (folder / "complete").unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)


def packages_in(sites: Sequence[Path]) -> dict[str, importlib.metadata.Distribution]:
    """By normalised name. Names are read from the folders, since metadata is slow to parse."""
    return {
        re.sub(r"[_.]+", "-", info.stem.partition("-")[0]).lower(): (
            importlib.metadata.PathDistribution(info)
        )
        for site in reversed(sites)
        for info in site.glob("*-info")
    }


def version(package: importlib.metadata.Distribution) -> str:
    """The first lines of the metadata suffice, where its description may be a whole README."""
    text = package.read_text("METADATA") or package.read_text("PKG-INFO") or package.read_text("")
    match = re.search(r"^Version: *(\S+)", text or "", re.MULTILINE)
    return match[1] if match else ""


def plainly_named(folder: Path) -> Path:
    """Inductor does not quote paths for its compiler, so reach one with spaces through a link."""
    if not re.search(r"""[\s'"\\:]""", str(folder)):
        return folder
    link = platformdirs.user_cache_path("torchpace", ensure_exists=True)
    link /= hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link
