"""Reads the profile that a worker gives."""

from pathlib import Path

from torchpace.checkout.sides import Side
from torchpace.records.profiles import Profile
from torchpace.worker import protocol


def parse(data: protocol.ProfileData, side: Side) -> Profile:
    """The worker's paths start at the suite's folder, or at the root of the installed project."""
    places, folder = side.suite.places, side.suite.folder
    suite = Path(places[0] if places else folder.name if folder else "")
    lines = [*data["places"], *(row["place"] for row in data.get("imports", ()))]
    for rows, key in ((lines, "path"), (data.get("functions", []), "file")):
        for row in (row for row in rows if "in_suite" in row):
            in_suite = row.pop("in_suite")
            row[key] = str(suite / row[key]) if in_suite else side.contents.source(row[key])
    return Profile.model_validate(data)
