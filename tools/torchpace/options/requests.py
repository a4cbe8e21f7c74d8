"""A request for each command. A field is its keyword in the API and, with a `Flag`, its flag."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, ClassVar

from torchpace.cases import Plain
from torchpace.options import shared
from torchpace.options.flags import Flag, Names, Param, Percent, Request, StrPath
from torchpace.options.shared import CaseFilters, Common, Judging, SideVariables, Stepping

_Head = Annotated[str | None, Flag("Default: the working tree.")]


@dataclass
class Compare(Judging, SideVariables, Stepping):
    base: Annotated[str | None, Flag("A ref, A...B, or a pin.")] = None
    head: _Head = None
    _: KW_ONLY
    fail_on: shared.FailOn = ()
    accept: Annotated[
        Names,
        Flag("Let the matching regressions pass: 'REGEX -- reason'. May be repeated.", "REGEX"),
    ] = ()
    base_suite: Annotated[bool, Flag("Judge with the base's benchmarks, not the checkout's.")] = (
        False
    )
    deadline: Annotated[
        float | None, Flag("End within this long, and report what is known.", "SECONDS", least=0)
    ] = None
    list: Annotated[bool, Flag("Name the cases and what the change reaches. Time nothing.")] = False
    shard: shared.ShardOf = None
    json: shared.Json = None
    markdown: shared.Markdown = None
    html: shared.Html = None
    sarif: shared.Sarif = None
    # Only the workflows set this. The comparison uses this commit's config if that works, so that a
    # pull request cannot loosen the config that judges it.
    config_of: str | None = None


@dataclass
class Bisect(Judging, Stepping):
    good: Annotated[str, Flag("A commit from before the regression.")]
    bad: Annotated[str, Flag("A commit that has it.")]
    _: KW_ONLY
    json: shared.Json = None


@dataclass(kw_only=True)
class Calibrate(Judging, Common):
    trials: Annotated[
        int, Flag("Trials of identical code, and of each slowdown.", "N", least=1)
    ] = 5
    slowdown: Annotated[
        Sequence[float],
        Flag("Default: 2, 5, 10 and 20.", "PERCENT", least=0, most=1000, cli_type=list[float]),
    ] = (2, 5, 10, 20)
    identical: Annotated[
        int | None, Flag("Trials of identical code, if not --trials.", "N", least=0)
    ] = None
    every: Annotated[int, Flag("Put a slowdown into one call in N.", "N", least=1)] = 1
    cases: Annotated[int | None, Flag("Timed cases in each trial. Default: 20.", "N", least=1)] = (
        None
    )
    whole_suite: Annotated[bool, Flag("Every case in each trial, as in compare.")] = False
    busy: Annotated[bool, Flag("Run two busy processes beside it.")] = False
    against_asv: Annotated[bool, Flag("Put `asv continuous` to the same trials.")] = False
    asv_trials: Annotated[
        int | None, Flag("Fewer trials for asv, which is slow.", "N", least=1)
    ] = None
    json: shared.Json = None


@dataclass
class Explain(SideVariables, Stepping):
    case: Annotated[str, Flag("A case's name, or a regular expression for it.")]
    base: Annotated[str | None, Flag("With BASE, show the difference.")] = None
    head: _Head = None
    _: KW_ONLY
    param: shared.Params = None
    output: Annotated[
        StrPath | None, Flag("For the trace and generated code.", "DIR", short="-o")
    ] = None
    json: shared.Json = None


@dataclass(kw_only=True)
class Audit(CaseFilters, Stepping):
    budget: Annotated[float, Flag("Start no further case after this long.", "SECONDS", least=0)] = (
        120
    )
    json: shared.Json = None
    sarif: shared.Sarif = None


@dataclass
class Run(CaseFilters, Common):
    commits: Annotated[
        str | None, Flag("A ref, A..B, NEW, ALL, EXISTING, TAGS or HASHFILE:F.", "[RANGE]")
    ] = None
    _: KW_ONLY
    steps: Annotated[int | None, Flag("Only N, evenly spread.", "N", short="-s", least=1)] = None
    last: Annotated[int | None, Flag("Only the newest N.", "N", least=1)] = None
    releases: Annotated[str | None, Flag("RANGE is of this package's releases.", "PACKAGE")] = None
    anchor: Annotated[
        str | None, Flag("Also measure in pairs against REF; auto keeps the last.", "REF")
    ] = None
    budget: shared.Budget = None
    force: Annotated[bool, Flag("Measure stored cases again.")] = False
    quick: Annotated[bool, Flag("Call each case once, and store nothing.", short="-q")] = False
    dry_run: Annotated[bool, Flag("Store nothing.", short="-n")] = False
    shard: shared.ShardOf = None
    machine: shared.Machine = None


@dataclass
class Report(CaseFilters, Common):
    commit: Annotated[str | None, Flag("A ref or a pin. Default: HEAD.")] = None
    _: KW_ONLY
    machine: shared.Machine = None


@dataclass
class Merge(Common):
    paths: Annotated[
        Sequence[StrPath], Flag("What the shards wrote.", "DIR...", cli_type=list[str])
    ]
    _: KW_ONLY
    json: shared.Json = None
    markdown: shared.Markdown = None
    html: shared.Html = None
    sarif: shared.Sarif = None
    fail_on: shared.FailOn = ()


@dataclass
class Rank(CaseFilters, Common):
    # Ordinary tests and commands have no variants, so the command line does not offer these.
    NOT_FLAGS: ClassVar = ("tests", "command", "gpu")

    workload: Annotated[str | None, Flag("Default: all of them.")] = None
    _: KW_ONLY
    set: Annotated[
        Mapping[str, Plain] | Names | None,
        Flag("A one-off setting. May be repeated.", "NAME=VALUE", cli_type=list[str]),
    ] = None
    repeats: Annotated[int | None, Flag("Exactly this many rounds.", "N", least=2)] = None
    budget: shared.Budget = None
    name: Annotated[str | None, Flag("The run's name in the tables.")] = None
    allocator: shared.Allocator = "stock"
    store: Annotated[bool, Flag("Rank HEAD's suite, and keep the result for the site.")] = False
    machine: shared.Machine = None
    json: shared.Json = None
    markdown: shared.Markdown = None
    csv: Annotated[StrPath | None, Flag("Write the result as CSV.", "FILE")] = None
    html: shared.Html = None
    # Each `--NAME VALUE` whose NAME is not torchpace's. It must be a parameter or a setting of the
    # suite, which is known only once the suite has been imported.
    suite_flags: Param = ()

    @classmethod
    def with_suite_flags(cls, workload: str | None = None, **keywords: Any) -> "Rank":
        """Takes each keyword that is not a field for a parameter or a setting of the suite."""
        field_names = {field.name for field in fields(cls)}
        others = {name: keywords.pop(name) for name in list(keywords) if name not in field_names}
        if suite_flags := {name: value for name, value in others.items() if value is not None}:
            keywords["suite_flags"] = suite_flags
        return cls(workload, **keywords)


@dataclass(kw_only=True)
class Regressions(CaseFilters, Common):
    machine: shared.Machine = None
    since: Annotated[str | None, Flag("Count creep from here, not the last tag.", "REF")] = None
    threshold: Annotated[
        Percent, Flag("Report creep that adds up to more than this.", "PERCENT")
    ] = "5%"
    fail_on: Annotated[Names, Flag("Also exit 1 for creep or failing.", "LIST")] = ()
    confirm: Annotated[bool, Flag("First measure new steps in pairs, and bisect them.")] = False
    budget: Annotated[
        float | None, Flag("Start no further check after this long.", "SECONDS", least=0)
    ] = None
    force: Annotated[bool, Flag("Measure dismissed and undecided steps again.")] = False
    json: shared.Json = None
    markdown: shared.Markdown = None


@dataclass(kw_only=True)
class Publish(Common):
    html_dir: Annotated[StrPath | None, Flag("Default: the config's.", "DIR", short="-o")] = None
    results: Annotated[StrPath | None, Flag("Any asv results folder.", "DIR")] = None
    asv_pages: Annotated[
        str,
        Flag(
            "When to build asv's own pages, which is slow: always, never, or when they are older"
            " than an age such as 12h or 1d.",
            "WHEN",
        ),
    ] = "always"


@dataclass(kw_only=True)
class Results(Common):
    """`ci pull` and `ci push`."""

    branch: Annotated[str, Flag("The branch that holds the results.")] = "results"
    remote: Annotated[str, Flag("A remote's name or URL.")] = "origin"


@dataclass(kw_only=True)
class Issues(Common):
    site: Annotated[str | None, Flag("The published site, to link to.", "URL")] = None
    label: Annotated[Names, Flag("For new issues. May be repeated.", "NAME")] = ()
    dry_run: Annotated[bool, Flag("Say what would change, and change nothing.", short="-n")] = False


@dataclass
class Init(Request):
    folder: Annotated[StrPath | None, Flag("A new repository to make.", "[DIR]")] = None
    _: KW_ONLY
    uses: Annotated[
        str | None,
        Flag(
            "torchpace on GitHub, for the workflows. Default: where it was installed from.",
            "OWNER/REPO@REF",
        ),
    ] = None
    pytest: shared.Pytest = None
    tests: shared.Tests = None
