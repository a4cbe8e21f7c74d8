"""HTML templates, and the assets that pages use."""

import functools
from pathlib import Path

import jinja2
from markupsafe import Markup

from torchpace.basics import units

ASSETS = Path(__file__).parent / "assets"


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchpace.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(units=units, inline=lambda name: Markup(asset(name)))
    return environment


def asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")
