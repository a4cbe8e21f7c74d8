"""Findings as SARIF 2.1.0, which editors and GitHub's code scanning read."""

import json
import urllib.parse
from collections.abc import Sequence
from typing import Any

from torchpace.basics.version import VERSION
from torchpace.records.findings import Finding


def text(findings: Sequence[Finding]) -> str:
    rules = [{"id": kind} for kind in dict.fromkeys(finding.kind for finding in findings)]
    driver = {"name": "torchpace", "version": VERSION, "rules": rules}
    run = {"tool": {"driver": driver}, "results": list(map(_result, findings))}
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _result(finding: Finding) -> dict[str, Any]:
    location: dict[str, Any] = {}
    if finding.path:
        file = {"artifactLocation": {"uri": urllib.parse.quote(finding.path)}}
        location["physicalLocation"] = {**file, "region": {"startLine": finding.line or 1}}
    if finding.function:
        location["logicalLocations"] = [
            {"fullyQualifiedName": finding.function, "kind": "function"}
        ]
    # In SARIF, square brackets make a link and braces a placeholder.
    plain = str.maketrans({"[": r"\[", "]": r"\]", "\\": r"\\", "{": "{{", "}": "}}"})
    return {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": {"text": finding.message.translate(plain)},
        "locations": [location] if location else [],
    }
