"""The command line. Commands import their work when they run, which keeps start-up quick."""

import gc
import io
import os
import signal
import sys

from torchpace.errors import Exit, UsageError


def main() -> None:
    # A cancelled CI job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A large suite's record is a million objects, which Python would search again and again.
    gc.set_threshold(100_000)
    try:
        _run()
    except KeyboardInterrupt:
        # For a Ctrl-C during the imports. Once Typer runs, it gives this status itself.
        sys.exit(128 + signal.SIGINT)


def _run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        # Importing them registers their commands.
        from torchpace.cli import ci, subcommands, workflow  # noqa: F401
        from torchpace.cli.app import app

        app(prog_name="torchpace")
    except (UsageError, OSError) as error:
        from torchpace.render import terminal

        terminal.error(_with_free_space(str(error)))
        sys.exit(error.status if isinstance(error, UsageError) else Exit.USAGE)
    except Exception:
        import traceback

        from torchpace.render import terminal

        terminal.crash(traceback.format_exc().rstrip())
        # Python's own status for a traceback, 1, would read as a confirmed regression.
        sys.exit(Exit.BROKEN)


def _with_free_space(message: str) -> str:
    """The error of a full disk names no path, so this adds the free space of the likely ones."""
    import shutil

    from torchpace.basics import files, units

    if not files.is_full(message):
        return message
    folders = filter(os.path.isdir, (os.getcwd(), os.getenv("TMPDIR") or "/tmp"))
    free = (f"{units.size(shutil.disk_usage(folder).free)} in {folder}" for folder in folders)
    return f"{message}\nFree: {', '.join(free)}. Make room, and run the command again"
