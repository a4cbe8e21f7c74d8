"""The system calls that confine a process. Each raises OSError where the kernel refuses it.

The supervisor imports this before every worker and build command, so it imports next to nothing.
"""

import ctypes
import os
import stat
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = -100, 0x8000, 1
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
# Calls as new as these have the same numbers on x86-64, Arm, POWER and RISC-V.
_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 442, 444, 445, 446
# Landlock's rights to write to a file and to truncate it. The second came with Linux 6.2.
_CHANGE_FILE = 1 << 1 | 1 << 14
# With those, its rights to make, remove and move each kind of entry in a folder.
_CHANGE_ALL = _CHANGE_FILE | sum(1 << bit for bit in range(4, 14))
_RULE_PATH_BENEATH = 1


def _call(function: str, *arguments: int | bytes | None) -> int:
    widened = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def own_mounts(like: str | None = None) -> None:
    """Enter a new mount namespace, which starts as a copy of ours or of the process `like`'s."""
    user, group = os.geteuid(), os.getegid()
    if like:
        for kind in ("user", "mnt") if user else ("mnt",):
            _call("setns", os.open(f"/proc/{like}/ns/{kind}", os.O_RDONLY), 0)
    elif user:
        # That gives the right to mount. root needs none, and would lose its other rights in one.
        _call("unshare", _CLONE_NEWUSER)
        identity = {"uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in {"setgroups": "deny", **identity}.items():
            with open(f"/proc/self/{name}", "wb") as stream:
                stream.write(text.encode())
    _call("unshare", _CLONE_NEWNS)
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)


def mount_read_only(read_only: list[str], writable: list[str]) -> None:
    """`writable` are the exceptions within `read_only`."""
    for path in [*read_only, *writable]:
        name = os.fsencode(path)
        set_and_clear = (0, _MOUNT_ATTR_RDONLY) if path in writable else (_MOUNT_ATTR_RDONLY, 0)
        change = struct.pack("4Q", *set_and_clear, 0, 0)
        _call("mount", name, name, None, _MS_BIND | _MS_REC, None)
        _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, name, _AT_RECURSIVE, change, len(change))


def mount_overlay(lower: str, upper: str, work: str) -> None:
    """Show `lower`'s files in `upper` too. All changes go to `upper`."""
    # By descriptor, since the options have no way to quote every character of a path.
    folders = [f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (lower, upper, work)]
    options = "lowerdir={},upperdir={},workdir={},userxattr".format(*folders)
    _call("mount", b"overlay", os.fsencode(upper), b"overlay", 0, options.encode())


def landlock(read_only: list[str], writable: list[str]) -> None:
    """Landlock can only allow, so all that lies beside the way to `read_only` is allowed."""
    handled = struct.pack("Q", _CHANGE_ALL)
    rules = _call("syscall", _LANDLOCK_CREATE, handled, len(handled), 0)

    def allow(path: str) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # It has gone since it was listed, or is out of our reach anyway.
            return
        rights = _CHANGE_ALL if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _CHANGE_FILE
        rule = struct.pack("=Qi", rights, descriptor)
        _call("syscall", _LANDLOCK_ADD_RULE, rules, _RULE_PATH_BENEATH, rule, 0)
        os.close(descriptor)

    def allow_around(path: str) -> None:
        if path in read_only:
            return
        if not any(inner.startswith(os.path.join(path, "")) for inner in read_only):
            allow(path)
        elif os.access(path, os.R_OK):
            for name in os.listdir(path):
                allow_around(os.path.join(path, name))

    allow_around("/")
    for path in writable:
        allow(path)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
