"""Finds the caches that answer for a function. Every timed call has the same inputs."""

import functools
import gc
import sysconfig
from collections.abc import Callable
from typing import Any

_CACHE = type(functools.cache(abs))
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def caches(functions: list[Callable[..., object]]) -> list[Any]:
    """The `lru_cache`s that are these functions, or in the user's code. Libraries have many."""

    def is_users(cache: Any) -> bool:
        code = getattr(getattr(cache, "__wrapped__", None), "__code__", None)
        own = code is not None and not code.co_filename.startswith(_INSTALLED)
        return own or any(cache is function for function in functions)

    return [one for one in gc.get_objects() if type(one) is _CACHE and is_users(one)]


def hits(found: list[Any]) -> list[int]:
    return [cache.cache_info().hits for cache in found]
