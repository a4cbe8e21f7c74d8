"""An audit, for the terminal."""

from torchpace.basics import units
from torchpace.records.base import FORECAST_ERROR
from torchpace.records.findings import Audit
from torchpace.render import terminal

_MOST_SHOWN = 10


def show(audit: Audit, everything: bool) -> None:
    if audit.passed:
        terminal.say(f"{units.count(len(audit.findings), 'finding')}, the dearest first", "bold")
    else:
        terminal.say("Nothing could be recorded", "bold red")
    for line in _scope(audit):
        terminal.say(line)
    shown = audit.findings if everything else audit.findings[:_MOST_SHOWN]
    for number, finding in enumerate(shown, 1):
        terminal.say(f"\n{number}. {finding.function}, {finding.path}:{finding.line}", "bold")
        terminal.say(f"    {finding.message}")
    if len(shown) < len(audit.findings):
        terminal.say(f"\n{len(audit.findings) - len(shown):,} more with --all.", "dim")
    for note in audit.notes:
        terminal.say(note, "dim")


def _scope(audit: Audit) -> list[str]:
    lines = [f"{units.count(audit.recorded, 'call')} recorded, in {audit.seconds:.0f} s."]
    if audit.gpu:
        lines.append(f"On a simulated {audit.gpu.title}. {FORECAST_ERROR}")
    if audit.not_reached:
        lines.append(
            f"There was no time for {audit.not_reached:,} more. Raise --budget, or use -b."
        )
    for label, reason in list(audit.left_out.items())[:1]:
        lines.append(f"{len(audit.left_out):,} left out, such as {label}: {reason}")
    return lines
