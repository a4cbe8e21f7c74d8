"""Runs a command under restrictions, and then kills every process that it has left.

Usage: supervisor.py NAME=VALUE... -- COMMAND...

The command also ends on SIGTERM, and when the pipe `lifeline` closes, as it does when the
controller is killed. This script ends with the command's status. It starts before every worker's
interpreter, so it runs without `site` and imports little.
"""

import _thread
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING or __package__:
    from torchpace.sandbox import linux
else:
    import linux

_CANNOT_START = 127
_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

Settings = dict[str, list[str]]


def kill_family(pid: int) -> None:
    """A process, its group, and its descendants, which may have groups of their own."""
    import contextlib

    import psutil

    family = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [process, *process.children(recursive=True)]
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()


def _restrict(settings: Settings) -> None:
    paths = settings.get("read_only", []), settings.get("writable", [])
    if settings["mechanism"] == ["landlock"]:
        linux.landlock(*paths)
    elif settings["mechanism"] == ["namespace"]:
        here = os.getcwd()
        linux.own_mounts(*settings.get("mounts_of", ()))
        layers = (settings.get(name, ()) for name in ("lower", "upper", "work"))
        for overlay in zip(*layers, strict=True):
            linux.mount_overlay(*overlay)
        linux.mount_read_only(*paths)
        # The working folder is still the one beneath the new mounts.
        os.chdir(here)


def _start(command: list[str], settings: Settings) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        _restrict(settings)
        # Python ignores these two, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_START)


def _wait(pid: int) -> int:
    """The command's status, which is that of a kill if we are told to end first."""
    while signal.sigwait(_SIGNALS) == signal.SIGCHLD:
        # The others that end are orphans which we have adopted.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return os.waitstatus_to_exitcode(ended[1])
    kill_family(pid)
    os.waitpid(pid, 0)
    return -signal.SIGKILL


def _kill_orphans() -> None:
    """Each kill may orphan more, so this goes on until there is no child to wait for."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for orphan in psutil.Process().children():
                    kill_family(orphan.pid)
                os.wait()
    except ChildProcessError:
        return


def _end_with_controller(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main(arguments: list[str]) -> None:
    settings: Settings = {}
    for argument in arguments[: arguments.index("--")]:
        name, _, value = argument.partition("=")
        settings.setdefault(name, []).append(value)
    sys.path += settings["psutil"]
    lifeline = int(*settings["lifeline"])
    os.set_inheritable(lifeline, False)
    # Some systems drop a signal whose action is to be ignored, even while it is blocked.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if sys.platform == "linux":
        linux.adopt_orphans()
    pid = _start(arguments[arguments.index("--") + 1 :], settings)
    _thread.start_new_thread(_end_with_controller, (lifeline,))
    status = _wait(pid)
    if sys.platform != "linux":
        kill_family(pid)
    _kill_orphans()
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    _main(sys.argv[1:])
