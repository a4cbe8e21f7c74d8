"""Differences in a model's own terms: autograd, weights, and its modules' calls and inputs."""

import collections
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import edits, module_tree
from torchpace.reasons.clues import phrases
from torchpace.reasons.edits import Edit
from torchpace.reasons.module_tree import Tree
from torchpace.records.profiles import Module, Operator, Profile

# A difference that leads must move this share of the call's operators or bytes.
_LEAST = 0.02
_MEASURES: tuple[Callable[[Operator], int], ...] = (lambda o: o.allocated, lambda o: o.calls)


def lines(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    # The modules and the nodes within a compiled graph are not seen.
    if bool(base.compiled_regions) != bool(head.compiled_regions):
        return []
    old, new = Tree(base), Tree(head)
    reshaped = _reshaped(old, new)
    found = list(_autograd(base, head, edited))
    if _matters(old, new, reshaped):
        found += weights(base, head, edited)
    return [*found, *_calls(old, new, reshaped, edited)]


def _autograd(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    for without, side, verb in ((base, head, "now records"), (head, base, "no longer records")):
        plain = {one.module or one.name for one in without.operators}
        plain -= {one.module or one.name for one in without.operators if one.recorded}
        rows = [one for one in side.operators if one.recorded and (one.module or one.name) in plain]
        count = sum(one.calls for one in rows)
        peak = phrases.sizes("peak tensor memory", base.peak_bytes or 0, head.peak_bytes or 0)
        if count and (peak or count >= phrases.SHARE * sum(one.calls for one in side.operators)):
            inside = module_tree.inside(side, (one.module for one in rows if one.module))
            line = f"autograd {verb} {units.count(count, 'operator')}{inside}"
            if _backward(side) <= _backward(without):
                line += ", which no backward pass uses"
            first = rows[0].module or rows[0].name
            stack = next((o.stack for o in head.operators if (o.module or o.name) == first), [])
            yield "; ".join([line, *peak]) + edits.where(edited, head, stack)


def _backward(profile: Profile) -> int:
    return sum(one.calls for one in profile.operators if one.backward)


def _reshaped(old: Tree, new: Tree) -> list[str]:
    """The modules whose own weights or whose class differ, in the order that they run."""
    pairs = ((old.modules.get(one.path), new.modules[one.path]) for one in new.profile.modules)
    return [b.path for a, b in pairs if a and (a.kind, a.parameters) != (b.kind, b.parameters)]


def weights(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    old, new = Tree(base), Tree(head)
    if not (paths := _reshaped(old, new)):
        return
    name = new.name(paths) or paths[0]
    pairs = [(old.modules[path], new.modules[path]) for path in paths]
    if replaced := [(a, b) for a, b in pairs if a.kind != b.kind]:
        (was, now), *_ = replaced
        line = f"{name}: {was.kind} → {now.kind} in {units.count(len(replaced), 'module')}"
    else:
        was, now = max(pairs, key=lambda pair: abs(_size(pair[1]) - _size(pair[0])))
        differ = {**now.parameters, **was.parameters}
        key = next(k for k in differ if was.parameters.get(k) != now.parameters.get(k))
        shapes = (
            _shapes([one.parameters[key]] if key in one.parameters else []) for one in (was, now)
        )
        added = sum(_size(b) - _size(a) for a, b in pairs)
        example = f"{now.path}.{key}".removeprefix(f"{name}.")
        line = f"{name}: {abs(added):,} {'more' if added >= 0 else 'fewer'} parameters"
        line += f" ({example} {' → '.join(shapes)})"
    yield line + _times(old, new, paths) + edits.where(edited, head, now.stack, built=True)


def _size(module: Module) -> int:
    return sum(map(math.prod, module.parameters.values()))


def _calls(old: Tree, new: Tree, reshaped: Collection[str], edited: Sequence[Edit]) -> list[str]:
    """The outermost modules that are called more or less often, or on larger or smaller inputs."""

    def work(tree: Tree, path: str) -> object:
        one = tree.modules.get(path)
        return one and one.calls

    paths = dict.fromkeys(one.path for tree in (new, old) for one in tree.profile.modules)
    changed = {p for p in paths if work(old, p) != work(new, p) or _argument(old, new, p)}
    trees = {path: new if path in new.modules else old for path in paths}
    outermost = [p for p in paths if [q for q in trees[p].outwards(p) if q in changed] == [p]]
    # A model that has only been renamed or wrapped says nothing.
    came = [p for p in outermost if p not in old.modules and not new.modules[p].within]
    went = [p for p in outermost if p not in new.modules and not old.modules[p].within]
    if (came and went) or not _matters(old, new, outermost):
        return []
    # A wider layer gives the next one more, and has its own line.
    if reshaped and not any(new.modules.get(p) and _precedes(new, p, reshaped) for p in outermost):
        outermost = [p for p in outermost if work(old, p) != work(new, p)]
    families = collections.defaultdict(list)
    for path in outermost:
        families[re.sub(r"\.\d+", ".*", path)].append(path)
    ranked = sorted(families.values(), key=lambda one: -abs(_change(old, new, one, _MEASURES[0])))
    return [_called(old, new, one, edited) for one in ranked[:1] if _matters(old, new, one)]


def _precedes(tree: Tree, path: str, others: Collection[str]) -> bool:
    paths = (one.path for one in tree.profile.modules)
    return next(one for one in paths if one == path or one in others) == path


def _called(old: Tree, new: Tree, paths: Sequence[str], edited: Sequence[Edit]) -> str:
    before, after = (sum(t.modules[p].calls for p in paths if p in t.modules) for t in (old, new))
    parts = [f"{before:,} → {units.count(after, 'call')}"] * (before != after)
    for path in paths:
        if name := _argument(old, new, path):
            was, now = (tree.modules[path].inputs[name] for tree in (old, new))
            gone = [shape for shape in was.shapes if shape not in now.shapes] or was.shapes
            come = [shape for shape in now.shapes if shape not in was.shapes] or now.shapes
            if gone != come:
                ratio = f", {units.ratio(now.elements / max(1, was.elements))}× as much"
                parts.append(f"{name} {_shapes(gone)} → {_shapes(come)}{ratio * (before == after)}")
            break
    stack = next((new.modules[path].stack for path in paths if path in new.modules), [])
    where = edits.where(edited, new.profile, stack, built=not (before and after))
    what = ", ".join(parts) or "other inputs"
    return f"{module_tree.pattern(paths)}: {what}{_times(old, new, paths)}{where}"


def _argument(old: Tree, new: Tree, path: str) -> str | None:
    """The tensor argument whose size a call has changed by the greatest factor, if any has."""
    if path not in old.modules or path not in new.modules:
        return None
    was, now = old.modules[path], new.modules[path]
    factors = {
        name: abs(math.log((one.elements / now.calls) / (was.inputs[name].elements / was.calls)))
        for name, one in now.inputs.items()
        if one.elements and name in was.inputs and was.inputs[name].elements
    }
    name = max(factors, key=factors.__getitem__, default=None)
    return name if name and factors[name] > _LEAST / 2 else None


def _shapes(shapes: Sequence[tuple[int, ...]]) -> str:
    """Several as one, such as 1×(9–27)."""
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    spans = ((min(sizes), max(sizes)) for sizes in zip(*alike, strict=True))
    found = "×".join(str(low) if low == high else f"({low}–{high})" for low, high in spans)
    return found or ("()" if shapes else "none")


def _change(
    old: Tree, new: Tree, paths: Collection[str], measure: Callable[[Operator], int]
) -> int:
    return sum(map(measure, new.operators(paths))) - sum(map(measure, old.operators(paths)))


def _matters(old: Tree, new: Tree, paths: Collection[str]) -> bool:
    """Whether these modules account for much of the change. Counts decide, since times vary."""
    for measure in _MEASURES if paths else ():
        before, after = (sum(map(measure, tree.profile.operators)) for tree in (old, new))
        part = _change(old, new, paths, measure)
        whole = after - before
        if abs(part) > _LEAST * before and whole and part / whole >= phrases.SHARE:
            return True
    return False


def _times(old: Tree, new: Tree, paths: Collection[str]) -> str:
    found = []
    for backward, name in enumerate(("forward", "backward")):
        rows = ([o for o in t.operators(paths) if o.backward == backward] for t in (old, new))
        before, after = (sum(one.seconds for one in side) for side in rows)
        found += [f"{name} {phrases.times(before, after)}"] * bool(before or after)
    return f"; profiled: {', '.join(found)}" if found else ""
