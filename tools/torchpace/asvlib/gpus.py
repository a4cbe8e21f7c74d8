"""The GPUs that `--gpu` knows: those in gpus.toml, and those that the config adds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchpace.basics import pyproject
from torchpace.errors import UsageError
from torchpace.records.base import Gpu


def named(name: str, configured: Mapping[str, Any]) -> Gpu:
    known = {**pyproject.load(Path(__file__).with_suffix(".toml")), **configured}
    own = next((each for each in known if each.lower() == name.lower()), None)
    if own is None:
        raise UsageError(
            f'--gpu takes {", ".join(known)}; not {name}. The config\'s "gpus" adds one'
        )
    return Gpu.model_validate({"title": own, **known[own], "name": own})
