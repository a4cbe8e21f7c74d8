"""Where in a repository `init` finds or puts the config, and where it puts the benchmarks."""

import itertools
import os
from pathlib import Path

from torchpace.asvlib import config
from torchpace.checkout import locating
from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.starter import library


def config_path(start: Path, root: Path) -> Path:
    """The config that the project at `start` has, or else the place for a new one."""
    if existing := _existing_config(start, root):
        return existing
    folder = _library_folder(start, root)
    return _existing_config(folder, root) or folder / locating.NAMES[0]


def benchmark_folder(folder: Path, repository: Repository) -> Path:
    """asv imports every module in its folder, so that must be a new or an empty one."""
    numbered = (f"asv_bench_{number}" for number in range(2, 99))
    return next(
        path
        for path in map(folder.joinpath, itertools.chain(["benchmarks", "asv_bench"], numbered))
        if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))
        if repository.ask("check-ignore", f"{path}/") is None
    )


def _up_from(start: Path, root: Path) -> list[Path]:
    return [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]


def _existing_config(start: Path, root: Path) -> Path | None:
    """The nearest at or above `start`; failing that, the only one below it."""
    for folder in _up_from(start, root):
        if config.is_kept_in(folder / config.PYPROJECT):
            return folder / config.PYPROJECT
        for name in locating.NAMES:
            if os.path.lexists(folder / name):
                return folder / name
    patterns = (f":(glob)**/{name}" for name in locating.NAMES)
    listed = Repository(start).git("ls-files", "-zco", "--exclude-standard", "--", *patterns)
    below = [start / name for name in listed.split("\0") if name and (start / name).exists()]
    if len(below) > 1:
        raise UsageError(
            f"there are several asv configs: {below[0]}, {below[1]}. Run init in the folder of"
            " the one to use"
        )
    return below[0] if below else None


def _library_folder(start: Path, root: Path) -> Path:
    above = _up_from(start, root)
    if nearest := next(filter(library.is_packaged, above), None):
        return nearest
    with_requirements = [folder for folder in above if (folder / config.REQUIREMENTS).is_file()]
    # The outermost, since tests and docs have such files too.
    application = with_requirements[-1] if with_requirements else root
    if with_requirements and _has_modules(application):
        return application
    below = [folder for folder in sorted(start.glob("[!.]*")) if library.is_packaged(folder)]
    if len(below) == 1:
        return below[0]
    if below:
        raise UsageError(
            f"{below[0].name}/ and {below[1].name}/ both package a library. Run init in the"
            " folder of the one to measure"
        )
    if Repository(application).git("ls-files", "-co", "--exclude-standard", "--", "*.py"):
        return application
    raise UsageError(
        f"found no Python code and no packaging in {application}. Run init in your project's"
        " folder, or make a new repository with: torchpace init DIR"
    )


def _has_modules(folder: Path) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in ("*.py", "src/**/*.py"))
