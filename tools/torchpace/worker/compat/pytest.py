"""The private interfaces of pytest and its plugins."""

from __future__ import annotations

import sys
from typing import Any

OLDEST = 7


def tear_down_until(session: Any, item: Any) -> None:
    """End the fixtures that `item` does not need; with None, all of them."""
    session._setupstate.teardown_exact(item)


def id_parts(callspec: Any) -> tuple[str, ...]:
    return tuple(getattr(callspec, "_idlist", ()))


def fixture_functions(item: Any) -> list[Any]:
    """Those that the test uses, in the order of their names."""
    definitions = item._fixtureinfo.name2fixturedefs
    return [definitions[name][-1].func for name in sorted(definitions) if definitions[name]]


def general_timeout(config: Any) -> float:
    """What pytest-timeout allows every test."""
    return getattr(config, "_env_timeout", None) or 0


def keep_coverage_off(early_config: Any) -> None:
    """pytest-cov reads this before the arguments are parsed again, and starts at once."""
    early_config.known_args_namespace.cov_source = []


def steady_hypothesis() -> None:
    """Make it draw the same examples on both sides, however slowly they run.

    It would also draw from the constants in the project's source, which a change may add to.
    """
    providers: Any = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(providers, "_get_local_constants"):
        # Its plugin has already gathered some, as the tests were collected.
        none = type(providers._local_constants)()
        providers._get_local_constants = lambda: none
    core: Any = sys.modules.get("hypothesis")
    if core:
        # The class refuses to be assigned to.
        type.__setattr__(core.settings, "deadline", property(lambda _: None))
