"""The files inside the package that `init` copies or fills in."""

import importlib.resources
import json

import jinja2


def resource(name: str) -> str:
    return importlib.resources.files("torchpace").joinpath(name).read_text(encoding="utf-8")


def render(name: str, **values: object) -> str:
    """The template for the file `name`, filled in."""
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    )
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment.from_string(resource(f"starter/{name}.jinja")).render(values)
