"""Finds `lru_cache`s. Every timed call has the same inputs, so one could hide all the work."""

import functools
import gc
import sysconfig
from collections.abc import Callable
from typing import Any

_CACHE = type(functools.cache(abs))
_INSTALLED = sysconfig.get_path("stdlib"), "site-packages", "dist-packages"


def find(functions: list[Callable[..., object]]) -> list[Any]:
    """The caches among these functions or in the user's code, but not the many of libraries."""

    def is_users(cache: Any) -> bool:
        code = getattr(getattr(cache, "__wrapped__", None), "__code__", None)
        in_user_code = code is not None and not any(
            place in code.co_filename for place in _INSTALLED
        )
        return in_user_code or any(cache is function for function in functions)

    return [cache for cache in gc.get_objects() if type(cache) is _CACHE and is_users(cache)]


def hits(caches: list[Any]) -> list[int]:
    return [cache.cache_info().hits for cache in caches]
