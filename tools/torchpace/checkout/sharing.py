"""Makes two sides share the native libraries that they have in common.

Two copies of one library lie differently in the page cache. That alone made calls of small torch
operators differ by 2 to 3% between identical environments, in every pair of processes.
"""

import contextlib
import filecmp
from collections.abc import Sequence
from pathlib import Path

from torchpace.checkout.layers import packages_in


def share_libraries(sources: Sequence[Path], targets: Sequence[Path], ours: Path) -> None:
    """Replace each library in the target sites by a hard link to an equal one in the sources.

    Only what lies under `ours` is touched. Layers are never written into once they are complete.
    """
    sources, targets = (
        [site for site in these if site not in those and ours in site.parents]
        for these, those in ((sources, targets), (targets, sources))
    )
    for site in targets:
        for package in packages_in([site]).values():
            for line in (package.read_text("RECORD") or "").splitlines():
                name = line.partition(",")[0]
                if name.endswith((".so", ".dylib")) or ".so." in name:
                    for source in sources:
                        _link(source / name, site / name)


def _link(source: Path, target: Path) -> None:
    # The source may lack the file, or lie where hard links cannot be made.
    with contextlib.suppress(OSError):
        if not source.samefile(target) and filecmp.cmp(source, target, shallow=False):
            draft = target.with_name(target.name + ".link")
            draft.unlink(missing_ok=True)
            draft.hardlink_to(source)
            draft.replace(target)
