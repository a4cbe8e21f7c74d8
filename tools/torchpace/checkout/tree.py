"""A side's tree: its commit's files, with the suite laid over them. The suite runs from there.

So whatever a case finds from its own `__file__`, or on a path that it adds, is its side's. The
project's installed files stand in for their sources, which may not run unbuilt.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchpace.checkout.contents import Contents

# Larger files are linked, not copied.
_LARGE = 4 << 20
# Of the files that git ignores, these are code or tools' notes. The rest, such as data, are shared.
_NOT_DATA = re.compile(
    r"(.*/)?(__pycache__/|\.\w*cache/|\.hypothesis/|.*\.egg-info/|.*\.(pyc?|so))"
)


class Link(str):
    """What a symbolic link is to hold."""


def lay(
    folder: Path,
    contents: Contents,
    suite: Mapping[str, Path],
    working_tree: Path,
    ignored: Sequence[str],
) -> None:
    """Bring `folder` up to date. `suite` has the suite's files and folders, by their places."""
    within = tuple(f"{place}/" for place in suite)
    wanted: dict[str, Path | Link] = {
        name: Link(path.readlink()) if path.is_symlink() else path
        for name, path in _files(contents.checkout, ".git")
    }
    installed = _installed(contents, list(wanted))
    wanted |= installed
    wanted = {n: one for n, one in wanted.items() if n not in suite and not n.startswith(within)}
    for place, source in suite.items():
        for name, path in _files(source) if source.is_dir() else [("", source)] * source.exists():
            wanted[os.path.join(place, name).rstrip("/")] = (
                path if path.is_file() else Link(path.resolve())
            )
    folders = {str(up) for name in wanted for up in Path(name).parents}
    for name in (name.rstrip("/") for name in ignored if not _NOT_DATA.fullmatch(name)):
        if name not in folders and os.path.dirname(name) in ("", *folders):
            path = working_tree / name
            wanted.setdefault(name, path if path.is_file() else Link(path))
    wanted[".git"] = Link(contents.checkout / ".git")
    _match(folder, wanted, folders)
    # Otherwise each is compiled again, and in every round where bytecode may not be written.
    for name, link in installed.items():
        own, built = (path.with_name("__pycache__") for path in (folder / name, Path(link)))
        if wanted.get(name) is link and not os.path.lexists(own) and built.is_dir():
            own.symlink_to(built)


def end_pytests_search(folder: Path) -> None:
    """With no settings in the tree, pytest would go on upwards, and find the working tree's.

    Of the files that it reads, this is the last, so any other in the tree still comes first.
    """
    path = folder / "setup.cfg"
    text = path.read_bytes() if path.is_file() else b""
    if b"[tool:pytest]" not in text:
        path.unlink(missing_ok=True)
        path.write_bytes(text + b"\n[tool:pytest]\n")


def _files(folder: Path, *leave_out: str) -> Iterator[tuple[str, Path]]:
    """With the links to folders, by their paths from this one."""
    for at, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name not in ("__pycache__", *leave_out)]
        links = (name for name in inner if os.path.islink(f"{at}/{name}"))
        for name in (name for name in (*names, *links) if name not in leave_out):
            yield f"{at}/{name}"[len(str(folder)) + 1 :], Path(at, name)


def _installed(contents: Contents, names: Sequence[str]) -> dict[str, Link]:
    """The files of each installed module, at the place of its source."""
    found: dict[str, Link] = {}
    for module in () if contents.is_checkout else contents.modules:
        path = module.replace(".", "/")
        source = re.compile(rf"((?:.*/)?){re.escape(path)}(?:/__init__)?\.py")
        starts = [match[1] for match in map(source.fullmatch, names) if match]
        if start := sorted(starts, key=lambda one: (one.count("/"), one.startswith("build/")))[:1]:
            own = (name for name in contents.files if name.startswith((f"{path}/", f"{path}.")))
            found |= {
                start[0] + name: Link(contents.files[name]) for name in own if "-info/" not in name
            }
    return found


def _match(folder: Path, wanted: Mapping[str, Path | Link], folders: set[str]) -> None:
    """What is right already stays, and so keeps its bytecode."""
    missing = dict(wanted)
    for name, path in _files(folder):
        if name in wanted and _is(path, wanted[name]):
            del missing[name]
            continue
        path.unlink()
        # Python knows a source by its size and its second, which two versions can share.
        for compiled in path.parent.glob("__pycache__/*") if name.endswith(".py") else ():
            if compiled.name.startswith(f"{path.stem}."):
                compiled.unlink()
    for at, inner, _ in os.walk(folder):
        for path in (Path(at, name) for name in inner if name != "__pycache__"):
            if not path.is_symlink() and str(path.relative_to(folder)) not in folders:
                shutil.rmtree(path)
    for name, source in missing.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, Link) or source.stat().st_size > _LARGE:
            (folder / name).symlink_to(source)
        else:
            shutil.copy2(source, folder / name)


def _is(path: Path, source: Path | Link) -> bool:
    if isinstance(source, Link) or path.is_symlink():
        return path.is_symlink() and os.readlink(path) == str(source)
    filecmp.clear_cache()
    return filecmp.cmp(path, source)
