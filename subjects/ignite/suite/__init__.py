"""The repository's metrics benchmarks alone, for running over ignite's own history."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3]))
