"""HTML: the templates' environment, and the reports that are one offline file each."""

import functools
import importlib.resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from torchpace import units
from torchpace.decide.verdict import ordered
from torchpace.records import Comparison
from torchpace.render import comparison as verdicts
from torchpace.render import outcome

ASSETS = Path(__file__).parent / "assets"
_MOST_PLOTTED = 150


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
    if name == "plotly.min.js":
        return (importlib.resources.files("plotly") / "package_data" / name).read_text("utf-8")
    return (ASSETS / name).read_text(encoding="utf-8")


def comparison(result: Comparison) -> str:
    cases = [case for case in ordered(result) if verdicts.listed(case)]
    close = [case for case in cases if case.ratio and case.basis == "measured"]
    plotted = [case for case in close if case.metric == "time" or case.verdict != "same"]
    rows = [
        {
            "label": case.label,
            "ratio": case.ratio,
            "interval": case.interval,
            "tone": verdicts.tone(case),
            "verdict": case.verdict,
        }
        for case in plotted[:_MOST_PLOTTED]
    ]
    return (
        templates()
        .get_template("comparison.html")
        .render(
            result=result,
            cases=cases,
            verdicts=verdicts,
            outcome=outcome,
            chart={"rows": rows, "threshold": result.rule.threshold},
            skips=verdicts.skips(case.reason for case in result.cases if case.verdict == "skipped"),
        )
    )
