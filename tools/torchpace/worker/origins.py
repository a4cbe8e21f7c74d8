"""Where this process's modules come from: its side's build, the suite, or a dependency."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import site
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .compat import torch
from .protocol import SUITE, Rebirth

# The folders in which Python found packages before any suite could add to them.
_INSTALLED = tuple(os.path.join(path, "") for path in sys.path if path)


class Shadowed(Exception):
    pass


real = functools.cache(os.path.realpath)


class Folders(NamedTuple):
    """This side's, as its variables name them."""

    # Its copy of its build, and the kept one that the copy links to.
    build: str
    kept_build: str
    tree: str
    # Where the project is imported from.
    root: str
    # The user's checkout.
    repository: str


@functools.cache
def folders() -> Folders:
    """Read once, since a test may clear the variables."""
    names = ("KEPT_BUILD", "TREE", "ROOT", "REPOSITORY")
    return Folders(os.environ["ASV_ENV_DIR"], *(os.environ[f"TORCHPACE_{name}"] for name in names))


def is_own(path: str) -> bool:
    """Whether it belongs to this side's build or its tree."""
    return _in_build(real(path)) is not None


def may_be_own(file: str) -> bool:
    """False for most dependencies' files, with no look at the disk."""
    return file.startswith(os.sep) and (
        not file.startswith(_INSTALLED) or file.startswith(_builds())
    )


def _builds() -> tuple[str, ...]:
    return folders().build, real(folders().build), folders().kept_build


def _in_build(path: str) -> str | None:
    inner = _below(path, folders().build)
    return _below(path, folders().kept_build) if inner is None else inner


def _below(path: str, folder: str) -> str | None:
    start = os.path.join(real(folder), "")
    return path[len(start) :] if f"{path}/".startswith(start) else None


@functools.cache
def named(file: str, suite: str) -> str:
    """A file's name in a trace, which is the same on both sides. Empty if it is not theirs.

    That is its path from the suite, or from where the project is imported. A file of the tree
    that links to an installed file is named as that one.
    """
    resolved = os.path.join(real(os.path.dirname(file)), os.path.basename(file))
    if suite and (inner := _below(resolved, suite)) is not None:
        return SUITE + inner
    if _below(resolved, folders().tree) is not None and is_own(resolved):
        resolved = real(resolved)
    if (inner := _in_build(resolved)) is None:
        return ""
    return os.path.relpath(os.path.join(real(folders().build), inner), real(folders().root))


def in_working_tree(path: str) -> str | None:
    """Its path in the user's checkout, unless it is a side's, an installed one or our own."""
    resolved = os.path.realpath(path)
    ours = _below(resolved, os.path.dirname(os.path.dirname(__file__))) is not None
    if ours or is_own(resolved) or "/site-packages/" in resolved:
        return None
    return _below(resolved, folders().repository)


def file(name: str) -> str | None:
    # Not getattr, which would wake a lazy module.
    with contextlib.suppress(BaseException):
        location = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
        return location if isinstance(location, str) else None
    return None


def verify(foresee: bool = False, of_suite: Callable[[str], bool] = lambda _: False) -> None:
    """Whatever has been imported of the project must be this side's own.

    With `foresee`, so must whatever would be, by a process that a case starts. `of_suite` tells
    the files of a suite that lies among the project's own.
    """
    own, others = json.loads(os.environ["TORCHPACE_MODULES"])
    for name in (*own, *others):
        location = file(name)
        if foresee and name in own and name not in sys.modules and "." not in name:
            spec = importlib.util.find_spec(name)
            location = spec.origin if spec and spec.has_location else None
        if location and not is_own(location) and not of_suite(location):
            raise Shadowed(f"the module {name} is shadowed by {location}")
    # An editable install's finder also supplies the submodules that a side lacks.
    checkout, inner = folders().repository + "/", tuple(f"{name}." for name in own)
    for name in [name for name in sys.modules if name.startswith(inner)]:
        location = file(name) or ""
        foreign = location.startswith(checkout) and "/site-packages/" not in location
        if foreign and not is_own(location) and not of_suite(location):
            raise Shadowed(f"the module {name} is shadowed by {location}")


def dependencies(names: Iterable[str], suite: str) -> list[str]:
    """Those of the imported modules that neither the side nor the suite provides."""
    ours = (*_builds(), *filter(None, [suite]), os.path.dirname(__file__))
    files = ((name, file(name) or "") for name in names if not name.startswith("__"))
    return [
        name for name, path in files if path.startswith(_INSTALLED) and not path.startswith(ours)
    ]


class _Sought(set[str]):
    """As a finder, notes every import, even of what is not there."""

    def find_spec(self, name: str, *_: object) -> None:
        self.add(name)


class Settings(dict[str, Any]):
    """As a finder, notes the variables that have been set when each package is first imported."""

    def __init__(self) -> None:
        self._before = dict(os.environ)

    def changed(self) -> dict[str, str]:
        return dict(os.environ.items() - self._before.items())

    def find_spec(self, name: str, *_: object) -> None:
        if "." not in name and name not in self:
            self[name] = self.changed()


@contextlib.contextmanager
def finding(finder: Any) -> Iterator[None]:
    sys.meta_path.insert(0, finder)
    yield
    sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]


def preload(names: list[str]) -> list[str]:
    """Import these. Gives every module that is loaded, or was looked for meanwhile."""
    if not names:
        return []
    sought = _Sought()
    with finding(sought):
        for name in names:
            # Whoever needs it meets the error again, and reports it.
            with contextlib.suppress(BaseException):
                importlib.import_module(name)
    return [*sought, *sys.modules]


def become(side: Rebirth) -> None:
    """Turn a fork of the dependencies' interpreter into what the side's own would be."""
    executable, paths = side["executable"], side["paths"]
    os.environ.update(side["variables"])
    folders.cache_clear()
    sys.path[:0] = paths
    site.addsitedir(paths[0])
    sys.executable = executable
    sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(executable))
    # These have noted the interpreter or the variables.
    if "sysconfig" in sys.modules:
        importlib.reload(sys.modules["sysconfig"])
    if "multiprocessing.spawn" in sys.modules:
        sys.modules["multiprocessing.spawn"].set_executable(executable)
    if "pkg_resources" in sys.modules:
        sys.modules["pkg_resources"].working_set.add_entry(paths[0])
    torch.set_cache_key_tag(os.environ["TORCH_COMPILE_CACHE_KEY_TAG"])
