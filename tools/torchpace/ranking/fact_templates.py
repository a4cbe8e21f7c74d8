"""Fills a class's `rank_columns` and `rank_note` with the facts of its cases."""

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any, TypeGuard

from torchpace.basics import units

# A fact's name in braces, with perhaps a format such as `.1f`. Not `str.format`, which would let a
# stored file reach for attributes, or ask for a gigabyte of padding.
_FIELD = re.compile(r"\{(\w+)(?::(,?(?:\.\d)?[dfeg%]?))?\}")


def names_in(*templates: str) -> list[str]:
    return [name for template in templates for name, _ in _FIELD.findall(template)]


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def fill(template: str, facts: Mapping[str, Any]) -> str:
    def formatted(field: re.Match[str]) -> str:
        name, spec = field.groups()
        fact = facts[name]
        if spec:
            with contextlib.suppress(ValueError, TypeError):
                return format(fact, spec)
        if isinstance(fact, bool):
            return "yes" if fact else "no"
        if isinstance(fact, float):
            return units.quantity(fact, "") if math.isfinite(fact) else str(fact)
        return "×".join(map(str, fact)) if isinstance(fact, list) else str(fact)

    return _FIELD.sub(formatted, template)
