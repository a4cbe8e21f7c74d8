"""Finds the caches that answer for a function. Every timed call has the same inputs."""

import functools
import gc
import sysconfig
from collections.abc import Callable
from typing import Any

_CACHE = type(functools.cache(abs))
_INSTALLED = sysconfig.get_path("stdlib"), "site-packages", "dist-packages"


def caches(functions: list[Callable[..., object]]) -> list[Any]:
    """The `lru_cache`s that are these functions, or in the user's code. Libraries have many."""

    def is_users(cache: Any) -> bool:
        code = getattr(getattr(cache, "__wrapped__", None), "__code__", None)
        own = code is not None and not any(place in code.co_filename for place in _INSTALLED)
        return own or any(cache is function for function in functions)

    return [one for one in gc.get_objects() if type(one) is _CACHE and is_users(one)]


def hits(found: list[Any]) -> list[int]:
    return [cache.cache_info().hits for cache in found]
