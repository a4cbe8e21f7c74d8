"""`publish`."""

import contextlib
import functools
from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import app as shared
from torchpace.cli.app import app, examples


@app.command(
    epilog=examples(
        "publish --serve", "publish --asv-pages 1d", "publish --results ~/their-results -o site"
    )
)
def publish(
    context: typer.Context,
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on this machine.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve; 0 is any free one.")
    ] = 0,
    html_dir: Annotated[
        Path | None,
        typer.Option(
            "-o", "--html-dir", metavar="DIR", resolve_path=True, help="Default: the config's."
        ),
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="Any asv results folder.",
        ),
    ] = None,
    asv_pages: Annotated[
        str,
        typer.Option(
            metavar="WHEN",
            help="When to build asv's own pages, which is slow: always, never, or when they are"
            " older than an age such as 12h or 1d.",
        ),
    ] = "always",
    config: shared.ConfigOption = None,
    subject: shared.SubjectOption = None,
    pytest: shared.PytestOption = None,
    repo: shared.RepoOption = None,
) -> None:
    """Build the static site."""
    from torchpace.render import terminal

    with shared.project(context) as project:
        published = project.publish(html_dir=html_dir, results=results, asv_pages=asv_pages)
    folder = Path(published.folder)
    terminal.say(f"The site is in {folder}\nOpen {(folder / 'index.html').as_uri()}")
    if serve:
        _serve(folder, port)
    elif (folder / "asv").exists():
        terminal.say("asv's own pages need a server: run torchpace publish again with --serve")


def _serve(folder: Path, port: int) -> None:
    import http.server

    from torchpace.render import terminal

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        terminal.say(f"Serving at http://127.0.0.1:{server.server_port}/ (Ctrl-C to stop)")
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
