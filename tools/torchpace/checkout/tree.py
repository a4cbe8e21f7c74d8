"""A side's tree: its commit's files, with the suite laid over them. The suite runs from there.

So whatever a case finds from its own `__file__`, or on a path that it adds, is its side's. The
project's installed files stand in for their sources, which may not run unbuilt.
"""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from torchpace.checkout.contents import Contents

# Two copies of a native library lie differently in the page cache, which changes their speed.
_LIBRARY = re.compile(r".*\.(so(\.[\d.]+)?|dylib)")
# A build's larger files are binaries or packs of git's, which are replaced and never edited.
_LARGE = 4 << 20


def copy_build(contents: Contents, copy: Path) -> None:
    """Copy a side's build, but for its checkout, whose place the tree takes."""
    _copy_folder(contents.folder, copy, leave_out=contents.checkout)


def lay(
    copy: Path, contents: Contents, suite: Mapping[str, Path], ignored: Collection[Path]
) -> None:
    """Write the tree into a `copy` of the build.

    `suite` has the suite's files and folders, by their places. Of those, `ignored` are left out.
    """
    tree = copy / contents.checkout.name
    sources = dict(_files(contents.checkout, [contents.checkout / ".git"]))
    replaced = tuple(f"{place}/" for place in suite)
    sources = {name: path for name, path in sources.items() if not f"{name}/".startswith(replaced)}
    installed = _installed(contents, list(sources))
    links = {
        name: copy / path.relative_to(contents.folder)
        for name, path in installed.items()
        if not f"{name}/".startswith(replaced)
    }
    for place, source in suite.items():
        if source.is_dir():
            sources |= {f"{place}/{name}": path for name, path in _files(source, ignored)}
        elif source.exists():
            sources[place] = source
    # As after a checkout, each file is newer than whatever `make` built from another version.
    now = time.time()
    for name in sources.keys() | links.keys():
        path = tree / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in links:
            path.symlink_to(links[name])
        else:
            _copy_source(sources[name], path, f"{name}/".startswith(replaced), now)
    # Otherwise each installed module would be compiled again.
    for folder, built in {((tree / name).parent, path.parent) for name, path in links.items()}:
        if (built / "__pycache__").is_dir() and not os.path.lexists(folder / "__pycache__"):
            (folder / "__pycache__").symlink_to(built / "__pycache__")
    _copy_folder(contents.checkout / ".git", tree / ".git")


def _copy_source(source: Path, path: Path, of_suite: bool, now: float) -> None:
    if source.is_symlink() and not of_suite:
        path.symlink_to(source.readlink())
    elif not source.is_file() or _LIBRARY.fullmatch(source.name):
        path.symlink_to(source.resolve())
    else:
        shutil.copy(source, path)
        os.utime(path, (now, now))


def _copy_folder(source: Path, copy: Path, leave_out: Path | None = None) -> None:
    def copy_or_link(file: str, place: str) -> None:
        if _LIBRARY.fullmatch(file) or os.path.getsize(file) > _LARGE:
            os.symlink(file, place)
        else:
            shutil.copy2(file, place)

    def left_out(folder: str, _: object) -> list[str]:
        return [leave_out.name] if leave_out and Path(folder) == leave_out.parent else []

    shutil.copytree(source, copy, symlinks=True, ignore=left_out, copy_function=copy_or_link)


def _files(folder: Path, leave_out: Collection[Path]) -> Iterator[tuple[str, Path]]:
    """With the links to folders, by their paths from this one."""
    for at, inner, names in os.walk(folder):
        inner[:] = [n for n in inner if n != "__pycache__" and Path(at, n) not in leave_out]
        links = (name for name in inner if os.path.islink(f"{at}/{name}"))
        for path in (Path(at, name) for name in (*names, *links)):
            if path not in leave_out:
                yield str(path)[len(str(folder)) + 1 :], path


def _installed(contents: Contents, names: Sequence[str]) -> dict[str, Path]:
    """The files of each installed module, by the place of its source."""
    places: dict[str, Path] = {}
    for module in () if contents.is_checkout else contents.modules:
        path = module.replace(".", "/")
        source = re.compile(rf"((?:.*/)?){re.escape(path)}(?:/__init__)?\.py")
        starts = [match[1] for match in map(source.fullmatch, names) if match]
        if starts:
            start = min(starts, key=lambda top: (top.count("/"), top.startswith("build/")))
            own = (name for name in contents.files if name.startswith((f"{path}/", f"{path}.")))
            places |= {start + name: contents.files[name] for name in own if "-info/" not in name}
    return places
