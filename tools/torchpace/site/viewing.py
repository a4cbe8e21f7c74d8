"""Says where a site is, and serves it."""

import contextlib
import functools
import http.server
from pathlib import Path

from torchpace.render import terminal


def show(folder: Path, port: int | None) -> None:
    """With a port, serve it until Ctrl-C. 0 is any free one."""
    terminal.say(f"The site is in {folder}\nOpen {(folder / 'index.html').as_uri()}")
    if port is None:
        if (folder / "asv").exists():
            terminal.say("asv's own pages need a server: run torchpace publish again with --serve")
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        terminal.say(f"Serving at http://127.0.0.1:{server.server_port}/ (Ctrl-C to stop)")
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
