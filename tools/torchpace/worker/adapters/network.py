"""Leaves out a test that reaches for another machine, whose time would be that machine's."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

REASON = "it uses the network"


class Offline:
    def __init__(self, skip: Callable[[str], NoReturn]) -> None:
        self._skip, self._on = skip, False
        # It stays set though the test swallows the skip.
        self.was_used = False
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not (self._on and event.startswith("socket.")):
            return
        host = None
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = arguments[0]
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        if isinstance(host, str) and not _is_local(host):
            self.was_used = True
            self._skip(REASON)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.was_used, self._on = False, True
        try:
            yield
        finally:
            self._on = False


def _is_local(host: str) -> bool:
    """Loaders and process groups talk to their own processes."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified
