"""What `--timings` shows."""

from collections.abc import Mapping

from torchpace.render.tables import Table


def table(seconds: Mapping[str, float]) -> Table:
    total = sum(seconds.values())
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    rows = [[name, f"{spent:.1f} s", f"{spent / total:.0%}"] for name, spent in ranked]
    return Table("Where the time went", ["activity", "time", "share"], rows)
