"""Which cases `rank` measures against each other, from what their classes declare."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Literal

import pydantic

from torchpace.cases import Case, Plain, Selection
from torchpace.errors import UsageError, nearest
from torchpace.records import RankLayout

# The repr of a number, or of a shape such as (64, 64) or '64x64'.
_SIZE = re.compile(r"None|(np\.\w+|torch\.Size)?[-+('\[]*\d[-+\d.,_ex×kKM '()\[\]]*")


class RankAttributes(pydantic.BaseModel):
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
    declared: RankAttributes

    @property
    def first(self) -> Case:
        return next(iter(self.cases.values()))

    @property
    def params(self) -> dict[str, Plain]:
        return other_params(self.first)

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
        """Those of the variants that can win."""
        if not self.declared.race:
            return []
        return [name for name in variants if name != self.declared.lower_bound]


def variant(case: Case) -> str:
    return str(case.params[axis_of(case)])


def axis_of(case: Case) -> str:
    """The parameter whose values are the variants.

    That is `variant`; or else the one that has the baseline; or else the first that is not numbers.
    """
    if "variant" in case.params:
        return "variant"
    axes = dict(zip(case.params, case.benchmark["params"], strict=True))
    if not case.benchmark.get("race", True):
        return next(iter(axes))
    if baseline := case.benchmark.get("baseline"):
        for name, values in axes.items():
            if baseline in values or repr(baseline) in values:
                return name
    for name, values in axes.items():
        if len(values) > 1 and not _are_numbers(values):
            return name
    return next(iter(axes))


def _are_numbers(axis: Sequence[str]) -> bool:
    return all(map(_SIZE.fullmatch, axis))


def _maybe_sizes(case: Case, declared: RankAttributes) -> bool:
    axis = axis_of(case)
    numbers = _are_numbers(case.benchmark["params"][list(case.params).index(axis)])
    return numbers and axis != "variant" and declared.race and not declared.baseline


def other_params(case: Case) -> dict[str, Plain]:
    """All its parameters but the variant."""
    return {name: value for name, value in case.params.items() if name != axis_of(case)}


def timed(cases: Sequence[Case], workload: str | None) -> list[Case]:
    """The cases that could be ranked."""
    rankable = [case for case in cases if case.metric == "time" and case.values]
    if not rankable:
        raise UsageError(
            "nothing to rank: rank needs a time_ method with a parameter whose values are the"
            " variants. Name it `variant`"
        )
    workloads = {case.workload for case in rankable}
    if workload and workload not in workloads:
        raise UsageError(f"no workload {workload}.{nearest(workload, workloads)}")
    return [case for case in rankable if workload in (None, case.workload)]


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
        defaults = _default_selection(first, declared, selection)
        wanted = set(filter(defaults.matches, selected.intersection(benchmark_cases)))
        groups += _groups(benchmark_cases, wanted, baseline, declared)
    if not groups:
        raise UsageError(
            "nothing to rank: the classes' rank_params leave out every selected case. Name the"
            " values that you want, as in --param NAME=all"
        )
    return groups


def _baseline(cases: Sequence[Case], declared: RankAttributes, note: Callable[[str], None]) -> str:
    """The baseline of one benchmark's cases, with a note where the ranking may surprise."""
    first, names = cases[0], list(map(variant, cases))
    baseline = declared.baseline or names[0]
    if baseline not in names and declared.race:
        note(f"{first.owner} has no variant {baseline}, its baseline, so it has no speed-ups")
    if (axis := axis_of(first)) != "variant" and declared.race and not declared.baseline:
        note(f"{first.name} has no parameter `variant`, so its values of {axis} are ranked")
    return baseline


def _groups(
    cases: Sequence[Case], wanted: set[Case], baseline: str, declared: RankAttributes
) -> list[VariantGroup]:
    """One benchmark's wanted cases, with their baselines, by their other parameters."""
    by_params = collections.defaultdict(list)
    for case in sorted(cases, key=lambda case: variant(case) != baseline):
        if case in wanted or variant(case) == baseline:
            by_params[repr(other_params(case))].append(case)
    return [
        VariantGroup({variant(case): case for case in group}, baseline, declared)
        for group in by_params.values()
        if wanted.intersection(group)
    ]


def _declared(case: Case, note: Callable[[str], None]) -> RankAttributes:
    for name in case.benchmark.keys() - RankAttributes.model_fields.keys():
        if name.startswith("rank_"):
            known = (field for field in RankAttributes.model_fields if field.startswith("rank_"))
            note(f"rank does not read {case.owner}.{name}.{nearest(name, known)}")
    try:
        declared = RankAttributes.model_validate(case.benchmark)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{case.owner}.{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}"
        ) from None
    if unknown := declared.rank_params.keys() - case.params.keys():
        note(f"{case.name} has no parameter {min(unknown)}, which its rank_params name")
    return declared


def _default_selection(case: Case, declared: RankAttributes, selection: Selection) -> Selection:
    """The class's `rank_params`, for the parameters of which the user has said nothing."""
    defaults = {
        name: list(map(str, value if isinstance(value, list) else [value]))
        for name, value in declared.rank_params.items()
    }
    effective = {**defaults, **selection.params}
    params: dict[str, Sequence[str]] = {}
    for name, values in defaults.items():
        if name in selection.params:
            continue
        # A value that names another parameter follows that one.
        follows = values and values[0] in case.params
        params[name] = effective.get(values[0], ["all"]) if follows else values
    return Selection(params=params)
