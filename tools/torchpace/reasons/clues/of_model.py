"""Differences in a model's own terms: its weights, and its modules' calls and inputs."""

import collections
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import edits, module_tree
from torchpace.reasons.clues import of_autograd, phrases
from torchpace.reasons.edits import Edit
from torchpace.reasons.module_tree import ModuleTree
from torchpace.records.profiles import Input, Module, Operator, Profile

# These lines come before the operators', so they must move this share of the calls or bytes.
_LEAST_SHARE = 0.02
# As a log ratio of an argument's elements in a call.
_LEAST_INPUT_CHANGE = 0.01


def lines(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    # A profile sees no modules or autograd nodes within a compiled graph.
    if bool(base.compiled_regions) != bool(head.compiled_regions):
        return []
    old, new = ModuleTree(base), ModuleTree(head)
    reshaped = _reshaped(old, new)
    reasons = list(of_autograd.lines(base, head, edited))
    if _matters(old, new, reshaped):
        reasons += weights(base, head, edited)
    if paths := _most_changed_in_use(old, new, reshaped):
        reasons.append(_use_line(old, new, paths, edited))
    return reasons


def weights(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    """One line, if some modules have another class or other shapes of parameters."""
    old, new = ModuleTree(base), ModuleTree(head)
    paths = _reshaped(old, new)
    if not paths:
        return
    name = new.name(paths) or paths[0]
    pairs = [(old.modules[path], new.modules[path]) for path in paths]
    if replaced := [(before, after) for before, after in pairs if before.kind != after.kind]:
        before, after = replaced[0]
        what = f"{before.kind} → {after.kind} in {units.count(len(replaced), 'module')}"
    else:
        before, after = max(pairs, key=lambda pair: abs(_added_parameters(*pair)))
        added = sum(_added_parameters(*pair) for pair in pairs)
        example = _changed_parameter(before, after).removeprefix(f"{name}.")
        what = f"{abs(added):,} {'more' if added >= 0 else 'fewer'} parameters ({example})"
    where = edits.where(edited, head, after.stack, built=True)
    yield f"{name}: {what}{_profiled_times(old, new, paths)}{where}"


def _reshaped(old: ModuleTree, new: ModuleTree) -> list[str]:
    """The modules whose own weights or whose class differ, in the order that they run."""
    shared = (module.path for module in new.profile.modules if module.path in old.modules)
    pairs = ((old.modules[path], new.modules[path]) for path in shared)
    return [
        after.path
        for before, after in pairs
        if (before.kind, before.parameters) != (after.kind, after.parameters)
    ]


def _added_parameters(before: Module, after: Module) -> int:
    old, new = (sum(map(math.prod, module.parameters.values())) for module in (before, after))
    return new - old


def _changed_parameter(before: Module, after: Module) -> str:
    """The first whose shape differs, as in "mlp.up.weight 64×32 → 128×32"."""
    names = [*after.parameters, *before.parameters]
    name = next(name for name in names if before.parameters.get(name) != after.parameters.get(name))
    old, new = (
        _shapes([module.parameters[name]]) if name in module.parameters else "none"
        for module in (before, after)
    )
    return f"{after.path}.{name} {old} → {new}"


def _most_changed_in_use(old: ModuleTree, new: ModuleTree, reshaped: Collection[str]) -> list[str]:
    """The modules to name for being called more or less often, or on larger or smaller inputs.

    They differ only in their indexes, as the layers of a stack do. There are none if the
    difference is too small to matter.
    """
    paths = _outermost_changed_in_use(old, new)
    if _is_renamed(old, new, paths) or not _matters(old, new, paths):
        return []
    # A wider layer gives larger inputs to the layers after it, and `weights` names that cause.
    if reshaped and not any(_runs_before(new, path, reshaped) for path in paths):
        paths = [path for path in paths if old.calls(path) != new.calls(path)]
    families = collections.defaultdict(list)
    for path in paths:
        families[re.sub(r"\.\d+", ".*", path)].append(path)
    largest = max(
        families.values(), key=lambda family: abs(_change(old, new, family, _bytes)), default=[]
    )
    return largest if _matters(old, new, largest) else []


def _outermost_changed_in_use(old: ModuleTree, new: ModuleTree) -> list[str]:
    """The modules whose calls or inputs differ, and whose ancestors' do not."""
    paths = dict.fromkeys(module.path for tree in (new, old) for module in tree.profile.modules)
    changed = {
        path
        for path in paths
        if old.calls(path) != new.calls(path) or _resized_argument(old, new, path)
    }

    def is_outermost(path: str) -> bool:
        tree = new if path in new.modules else old
        return changed.intersection(tree.outwards(path)) == {path}

    return list(filter(is_outermost, paths))


def _is_renamed(old: ModuleTree, new: ModuleTree, paths: Sequence[str]) -> bool:
    """Whether one root module went and another came, as when a model is renamed or wrapped."""
    came = any(path not in old.modules and not new.modules[path].within for path in paths)
    went = any(path not in new.modules and not old.modules[path].within for path in paths)
    return came and went


def _runs_before(tree: ModuleTree, path: str, others: Collection[str]) -> bool:
    for module in tree.profile.modules:
        if module.path == path:
            return True
        if module.path in others:
            break
    return False


def _use_line(
    old: ModuleTree, new: ModuleTree, paths: Sequence[str], edited: Sequence[Edit]
) -> str:
    before, after = (sum(tree.calls(path) for path in paths) for tree in (old, new))
    parts = []
    if before != after:
        parts.append(f"{before:,} → {units.count(after, 'call')}")
    for path in paths:
        if name := _resized_argument(old, new, path):
            old_input, new_input = old.modules[path].inputs[name], new.modules[path].inputs[name]
            if change := _input_change(old_input, new_input, with_ratio=before == after):
                parts.append(f"{name} {change}")
            break
    stack = next((new.modules[path].stack for path in paths if path in new.modules), [])
    # A module that only one side has was added or removed where the model is built.
    where = edits.where(edited, new.profile, stack, built=before == 0 or after == 0)
    what = ", ".join(parts) or "other inputs"
    return f"{module_tree.pattern(paths)}: {what}{_profiled_times(old, new, paths)}{where}"


def _input_change(old: Input, new: Input, with_ratio: bool) -> str:
    """Such as "8×16 → 8×64, 4.00× as much". It is empty if the shapes are the same."""
    lost = [shape for shape in old.shapes if shape not in new.shapes] or old.shapes
    gained = [shape for shape in new.shapes if shape not in old.shapes] or new.shapes
    if lost == gained:
        return ""
    change = f"{_shapes(lost)} → {_shapes(gained)}"
    if with_ratio:
        change += f", {units.ratio(new.elements / max(1, old.elements))}× as much"
    return change


def _resized_argument(old: ModuleTree, new: ModuleTree, path: str) -> str | None:
    """The tensor argument whose size in a call has changed by the greatest factor, if any has."""
    if path not in old.modules or path not in new.modules:
        return None
    before, after = _elements_per_call(old.modules[path]), _elements_per_call(new.modules[path])
    changes = {name: abs(math.log(after[name] / before[name])) for name in after if name in before}
    name = max(changes, key=lambda name: changes[name], default=None)
    return name if name and changes[name] > _LEAST_INPUT_CHANGE else None


def _elements_per_call(module: Module) -> dict[str, float]:
    return {
        name: argument.elements / module.calls
        for name, argument in module.inputs.items()
        if argument.elements
    }


def _shapes(shapes: Sequence[tuple[int, ...]]) -> str:
    """Several as one, such as 1×(9–27)."""
    if not shapes:
        return "none"
    same_rank = [shape for shape in shapes if len(shape) == len(shapes[0])]
    spans = ((min(sizes), max(sizes)) for sizes in zip(*same_rank, strict=True))
    return "×".join(str(low) if low == high else f"({low}–{high})" for low, high in spans) or "()"


def _bytes(operator: Operator) -> int:
    return operator.allocated


def _calls(operator: Operator) -> int:
    return operator.calls


def _change(
    old: ModuleTree, new: ModuleTree, paths: Collection[str], measure: Callable[[Operator], int]
) -> int:
    return sum(map(measure, new.operators(paths))) - sum(map(measure, old.operators(paths)))


def _matters(old: ModuleTree, new: ModuleTree, paths: Collection[str]) -> bool:
    """Whether these modules account for much of the change. Counts decide, since times vary."""
    if not paths:
        return False
    for measure in (_bytes, _calls):
        before, after = (sum(map(measure, tree.profile.operators)) for tree in (old, new))
        part, whole = _change(old, new, paths, measure), after - before
        if abs(part) > _LEAST_SHARE * before and whole and part / whole >= phrases.SHARE:
            return True
    return False


def _profiled_times(old: ModuleTree, new: ModuleTree, paths: Collection[str]) -> str:
    parts = []
    for name, backward in (("forward", False), ("backward", True)):
        before, after = (
            sum(row.seconds for row in tree.operators(paths) if row.backward == backward)
            for tree in (old, new)
        )
        if before or after:
            parts.append(f"{name} {phrases.times(before, after)}")
    return f"; profiled: {', '.join(parts)}" if parts else ""
