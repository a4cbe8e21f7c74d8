"""The records that commands return, and that `--json` writes. Their keys are promises."""

from torchpace.records.base import WORKING_TREE, Build, Document, Hardware, Interval, Record, Result
from torchpace.records.calibration import Calibration, Rate, Trials
from torchpace.records.comparison import (
    ACCEPT_TRAILER,
    FAILING,
    Acceptance,
    Basis,
    Bisection,
    CaseVerdict,
    Comparison,
    EditState,
    EditVerdict,
    Probe,
    Rule,
    TestsRun,
    Verdict,
    WorkChange,
)
from torchpace.records.history import Publication, Report, RunSummary, StoredResults, StoredRow
from torchpace.records.ranking import Ranking, RankLayout, RankRow, StoredRanking

__all__ = [
    "ACCEPT_TRAILER",
    "FAILING",
    "WORKING_TREE",
    "Acceptance",
    "Basis",
    "Bisection",
    "Build",
    "Calibration",
    "CaseVerdict",
    "Comparison",
    "Document",
    "EditState",
    "EditVerdict",
    "Hardware",
    "Interval",
    "Probe",
    "Publication",
    "RankLayout",
    "RankRow",
    "Ranking",
    "Rate",
    "Record",
    "Report",
    "Result",
    "Rule",
    "RunSummary",
    "StoredRanking",
    "StoredResults",
    "StoredRow",
    "TestsRun",
    "Trials",
    "Verdict",
    "WorkChange",
]
