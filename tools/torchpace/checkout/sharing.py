"""Makes two environments share the native libraries that they have in common.

Two copies of one library lie differently in the page cache. That alone made calls of small torch
operators differ by 2 to 3% between identical environments, in every pair of processes.
"""

import contextlib
import filecmp
import importlib.metadata
from pathlib import Path


def share_libraries(source: Path, target: Path) -> None:
    """Replace each of `target`'s libraries by a hard link to `source`'s, if they are the same."""
    for site in target.glob("lib/python*/site-packages"):
        for package in importlib.metadata.distributions(path=[str(site)]):
            # Only packages from an index: pip never writes into their files, as a build might.
            if package.read_text("direct_url.json") is not None:
                continue
            for line in (package.read_text("RECORD") or "").splitlines():
                name = line.partition(",")[0]
                if name.endswith((".so", ".dylib")) or ".so." in name:
                    _link(source / site.relative_to(target) / name, site / name)


def _link(source: Path, target: Path) -> None:
    # The source may lack the file, or lie where hard links cannot be made.
    with contextlib.suppress(OSError):
        if not source.samefile(target) and filecmp.cmp(source, target, shallow=False):
            draft = target.with_name(target.name + ".link")
            draft.unlink(missing_ok=True)
            draft.hardlink_to(source)
            draft.replace(target)
