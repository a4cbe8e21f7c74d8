"""Makes two sides share the native libraries that they have in common.

Two copies of one library lie differently in the page cache. That alone made calls of small torch
operators differ by 2 to 3% between identical environments, in every pair of processes.
"""

import contextlib
import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchpace.checkout.layers import packages_in


def share_libraries(sources: Sequence[Path], targets: Sequence[Path], within: Path) -> None:
    """Replace each library in the target sites by a hard link to an equal one in the sources.

    Only what lies under `within` is touched. Layers are never written into once they are complete.
    """
    only_sources = [site for site in sources if site not in targets and within in site.parents]
    only_targets = [site for site in targets if site not in sources and within in site.parents]
    for target in only_targets:
        for name in _libraries(target):
            for source in only_sources:
                _link(source / name, target / name)


def _libraries(site: Path) -> Iterator[str]:
    for package in packages_in([site]).values():
        for line in (package.read_text("RECORD") or "").splitlines():
            name = line.partition(",")[0]
            if name.endswith((".so", ".dylib")) or ".so." in name:
                yield name


def _link(source: Path, target: Path) -> None:
    # The source may lack the file, or lie where hard links cannot be made.
    with contextlib.suppress(OSError):
        if not source.samefile(target) and filecmp.cmp(source, target, shallow=False):
            draft = target.with_name(target.name + ".link")
            draft.unlink(missing_ok=True)
            draft.hardlink_to(source)
            draft.replace(target)
