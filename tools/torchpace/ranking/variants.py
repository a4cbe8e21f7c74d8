"""Which cases `rank` measures against each other, from what their classes declare."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Literal

import pydantic

from torchpace.cases import Case, Plain, Selection
from torchpace.errors import UsageError, nearest
from torchpace.records import RankLayout

# The repr of a number, or of a shape such as (64, 64) or '64x64'.
_SIZE = re.compile(r"None|(np\.\w+|torch\.Size)?[-+('\[]*\d[-+\d.,_ex×kKM '()\[\]]*")


class Declared(pydantic.BaseModel):
    """The attributes of a class that `rank` reads."""

    baseline: str | None = None
    lower_bound: str | None = None
    race: bool = True
    rank_params: dict[str, Plain | list[Plain]] = {}
    rank_settings: list[str] = []
    rank_table: Literal["listed", "abreast"] | None = None
    rank_star: dict[str, str] = {}
    rank_per: str | None = None
    rank_columns: dict[str, str] = {}
    rank_note: str | None = None


@dataclasses.dataclass(frozen=True)
class VariantGroup:
    """The variants of one benchmark, at one value of each of its other parameters."""

    # By variant, with the baseline first.
    cases: dict[str, Case]
    baseline: str
    declared: Declared

    @property
    def first(self) -> Case:
        return next(iter(self.cases.values()))

    @property
    def params(self) -> dict[str, Plain]:
        return _others(self.first)

    @property
    def layout(self) -> RankLayout:
        declared = self.declared
        return RankLayout(
            axis=axis_of(self.first),
            race=declared.race,
            maybe_sizes=_maybe_sizes(self.first, declared),
            table=declared.rank_table,
            star=declared.rank_star,
            per=declared.rank_per,
            columns=declared.rank_columns,
            note=declared.rank_note,
        )

    def racing(self, variants: Sequence[str]) -> list[str]:
        return [v for v in variants if self.declared.race and v != self.declared.lower_bound]


def variant(case: Case) -> str:
    return str(case.params[axis_of(case)])


def axis_of(case: Case) -> str:
    """Without `variant`, the one that has the baseline, or else the first that is not numbers."""
    if "variant" in case.params:
        return "variant"
    axes = dict(zip(case.params, case.benchmark["params"], strict=True))
    if not case.benchmark.get("race", True):
        return next(iter(axes))
    baseline = case.benchmark.get("baseline")
    declared = (name for name, axis in axes.items() if {baseline, repr(baseline)} & set(axis))
    worded = (name for name, axis in axes.items() if axis[1:] and not _are_numbers(axis))
    return next(itertools.chain(declared if baseline else (), worded, axes))


def _are_numbers(axis: Sequence[str]) -> bool:
    return all(map(_SIZE.fullmatch, axis))


def _maybe_sizes(case: Case, declared: Declared) -> bool:
    axis = axis_of(case)
    numbers = _are_numbers(case.benchmark["params"][list(case.params).index(axis)])
    return numbers and axis != "variant" and declared.race and not declared.baseline


def _others(case: Case) -> dict[str, Plain]:
    return {name: value for name, value in case.params.items() if name != axis_of(case)}


def timed(cases: Sequence[Case], workload: str | None) -> list[Case]:
    """The cases that could be ranked."""
    found = [case for case in cases if case.metric == "time" and case.values]
    if not found:
        raise UsageError(
            "nothing to rank: rank needs a time_ method with a parameter whose values are the"
            " variants. Name it `variant`"
        )
    workloads = {case.workload for case in found}
    if workload and workload not in workloads:
        raise UsageError(f"no workload {workload}.{nearest(workload, workloads)}")
    return [case for case in found if workload in (None, case.workload)]


def choose(
    cases: Sequence[Case], selection: Selection, note: Callable[[str], None]
) -> list[VariantGroup]:
    """The groups of the selected cases. Each has its baseline, even if that was not selected."""
    selected = set(selection.take(cases))
    by_benchmark = collections.defaultdict(list)
    for case in cases:
        by_benchmark[case.name].append(case)
    groups = []
    for benchmark_cases in by_benchmark.values():
        if selected.isdisjoint(benchmark_cases):
            continue
        first = benchmark_cases[0]
        declared = _declared(first, note)
        baseline = _baseline(benchmark_cases, declared, note)
        defaults = _narrowed(first, declared, selection)
        wanted = set(filter(defaults.matches, selected.intersection(benchmark_cases)))
        groups += _groups(benchmark_cases, wanted, baseline, declared)
    if not groups:
        raise UsageError(
            "nothing to rank: the classes' rank_params leave out every selected case. Name the"
            " values that you want, as in --param NAME=all"
        )
    return groups


def _baseline(cases: Sequence[Case], declared: Declared, note: Callable[[str], None]) -> str:
    """The baseline of one benchmark's cases, with a note where the ranking may surprise."""
    first, names = cases[0], list(map(variant, cases))
    baseline = declared.baseline or names[0]
    if baseline not in names and declared.race:
        note(f"{first.owner} has no variant {baseline}, its baseline, so it has no speed-ups")
    if (axis := axis_of(first)) != "variant" and declared.race and not declared.baseline:
        note(f"{first.name} has no parameter `variant`, so its values of {axis} are ranked")
    return baseline


def _groups(
    cases: Sequence[Case], wanted: set[Case], baseline: str, declared: Declared
) -> list[VariantGroup]:
    """One benchmark's wanted cases, with their baselines, by their other parameters."""
    by_params = collections.defaultdict(list)
    for case in sorted(cases, key=lambda case: variant(case) != baseline):
        if case in wanted or variant(case) == baseline:
            by_params[repr(_others(case))].append(case)
    return [
        VariantGroup({variant(case): case for case in group}, baseline, declared)
        for group in by_params.values()
        if wanted.intersection(group)
    ]


def _declared(case: Case, note: Callable[[str], None]) -> Declared:
    for name in case.benchmark.keys() - Declared.model_fields.keys():
        if name.startswith("rank_"):
            known = (known for known in Declared.model_fields if known.startswith("rank_"))
            note(f"rank does not read {case.owner}.{name}.{nearest(name, known)}")
    try:
        declared = Declared.model_validate(case.benchmark)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{case.owner}.{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}"
        ) from None
    if unknown := declared.rank_params.keys() - case.params.keys():
        note(f"{case.name} has no parameter {min(unknown)}, which its rank_params name")
    return declared


def _narrowed(case: Case, declared: Declared, selection: Selection) -> Selection:
    """The class's own choice, for the parameters of which the user has said nothing."""
    defaults = {
        name: [str(one) for one in (value if isinstance(value, list) else [value])]
        for name, value in declared.rank_params.items()
    }
    given = {**defaults, **selection.params}
    return Selection(
        params={
            # A value that names another parameter follows that one.
            name: given.get(values[0], ["all"]) if values and values[0] in case.params else values
            for name, values in defaults.items()
            if name not in selection.params
        }
    )
