"""What `run` prints."""

from torchpace.basics import units
from torchpace.records import RunSummary
from torchpace.render import tables, terminal
from torchpace.render.timings import table
from torchpace.store import stored_tables

_PROBLEMS_SHOWN = 40


def show(result: RunSummary, timings: bool = False) -> None:
    for line in result.carried if result.results else ["No new commits."]:
        terminal.say(line)
    for newest in result.results:
        tables.show(stored_tables.tables(newest, failures=False))
    if timings and result.results:
        tables.show([table(result.phases)])
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        terminal.error(problem)
    if more := result.problems[_PROBLEMS_SHOWN:]:
        terminal.error(f"and {units.count(len(more), 'more failure')}; see torchpace report")
    saved = f"Results are in {result.folder}" if result.folder else "Nothing was stored"
    terminal.say(f"Took {result.seconds:.0f} s. {saved}")
