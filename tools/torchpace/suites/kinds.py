"""The list of the kinds of suite."""

from torchpace.errors import UsageError
from torchpace.options import flags
from torchpace.options.shared import Common
from torchpace.suites.asv import AsvSuite
from torchpace.suites.base import Naming, Suite
from torchpace.suites.commands import Commands
from torchpace.suites.pytest_benchmark import PytestBenchmarks
from torchpace.suites.steps import Steps
from torchpace.suites.tests import Tests

# In the order in which they judge a change.
KINDS: tuple[type[Suite], ...] = (AsvSuite, PytestBenchmarks, Commands, Steps, Tests)


def flags_given(settings: Common) -> list[type[Suite]]:
    return [kind for kind in KINDS if getattr(settings, kind.flag, None)]


def named(naming: Naming) -> list[Suite]:
    given = flags_given(naming.settings)
    if naming.settings.script_steps and not (naming.settings.command or naming.conf.commands):
        raise UsageError("--steps is for a script. Name one with --command")
    kinds = given if any(kind.exclusive for kind in given) else KINDS
    suites = [suite for kind in kinds if (suite := kind.named(naming))]
    arguments = flags.arguments("pytest-args", naming.settings.pytest_args)
    arguments += naming.conf.pytest_args if kinds is KINDS else ()
    if arguments and not any("arguments" in suite.settings() for suite in suites):
        raise UsageError("arguments for pytest need tests. Name them with --pytest or --tests")
    return suites
