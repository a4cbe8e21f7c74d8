"""What `run --gpu` stores in the place of each timed case: its two forecasts."""

import dataclasses

from torchpace.compare.counters import COUNTERS, FORECASTS
from torchpace.measure.inventory import Inventory


def instead_of_times(inventory: Inventory) -> Inventory:
    """The tests' totals are forecasts already, and stay as they are."""
    benchmarks = [each for each in inventory.benchmarks if each.get("is_forecast")]
    benchmarks += (
        {
            **timed,
            "name": f"{timed['name']}:{name}",
            "pretty_name": None,
            "type": "track",
            "unit": COUNTERS[name].unit,
            "better": "lower",
            "rounds": 1,
            "forecast_of": [timed["name"], COUNTERS[name].source or name, COUNTERS[name].scale],
        }
        for timed in inventory.benchmarks
        if timed["type"] == "time"
        for name in FORECASTS
    )
    return dataclasses.replace(inventory, benchmarks=benchmarks)
