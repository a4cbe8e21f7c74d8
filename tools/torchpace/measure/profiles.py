"""Untimed runs of a case that record what it does."""

from collections.abc import Sequence
from pathlib import Path

from torchpace.measure.bench import PROBES, Bench
from torchpace.measure.process import Stopped
from torchpace.measure.trials import Entry
from torchpace.profiles import Profile


def profile(bench: Bench, entries: Sequence[Entry], folders: Sequence[Path] = ()) -> list[Profile]:
    """One profile an entry. `folders` receive their traces and generated code."""
    stopped: dict[Entry, Stopped] = {}
    found = []
    with bench.trials(entries, stopped) as trials, bench.phase("explaining"):
        for number, entry in enumerate(entries):
            folder = str(folders[number]) if folders else None
            if not stopped and (
                reply := trials.ask(entry, "profile", probes=PROBES, folder=folder)
            ):
                found.append(Profile.model_validate(reply["profile"]))
        trials.ask_all("teardown")
    if stopped:
        raise next(iter(stopped.values()))
    return found
