"""Puts this repository's own files into the wheel, for `torchpace init` to copy."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TemplateHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        template = runpy.run_path(str(root / "tools/torchpace/starter/template.py"))
        for name in template["files"](root):
            build_data["force_include"][str(root / name)] = f"torchpace/_template/{name}"
