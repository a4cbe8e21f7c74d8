"""The command line. Commands import their work when they run, which keeps start-up quick."""

import io
import signal
import sys

# Importing them registers their commands.
from torchpace.cli import ci, subcommands, workflow  # noqa: F401
from torchpace.cli.app import app
from torchpace.errors import Exit, UsageError


def main() -> None:
    # A cancelled CI job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="torchpace")
    except (UsageError, OSError) as error:
        from torchpace.render import terminal

        terminal.error(str(error))
        sys.exit(error.status if isinstance(error, UsageError) else Exit.USAGE)
    except Exception:
        # Python's own status for a traceback, 1, would read as a confirmed regression.
        sys.excepthook(*sys.exc_info())
        sys.exit(Exit.BROKEN)
