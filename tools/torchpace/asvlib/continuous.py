"""Stock `asv continuous`, which `calibrate` compares with torchpace."""

import dataclasses
import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchpace.basics.variables import inherited
from torchpace.cases import Case
from torchpace.errors import BrokenError


@dataclasses.dataclass(frozen=True)
class Continuous:
    """Keeps its config, machine file and results in `folder`."""

    conf: Any
    folder: Path
    repository: Path
    python: str | None

    def changes(
        self,
        base: str,
        head: str,
        cases: Sequence[Case],
        options: Sequence[str],
        variables: dict[str, str],
    ) -> dict[str, bool]:
        """The key of each case that asv calls changed, and whether it calls it slower."""
        config = self.folder / "asv.conf.json"
        settings = {
            **vars(self.conf),
            "version": 1,
            "repo": str(self.repository),
            "branches": [head],
            "benchmark_dir": self.conf.benchmark_dir,
            "env_dir": str(self.folder / "env"),
            "results_dir": str(self.folder / "results"),
            "launch_method": None,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        config.write_text(json.dumps(settings), encoding="utf-8")
        machines = self.folder / "machines.json"
        machines.write_text(json.dumps({"version": 1, "calibrate": {"machine": "calibrate"}}))
        selection = [f"--bench=^{re.escape(case.key)}$" for case in cases]
        python = [f"--python={self.python}"] if self.python else []
        arguments = ["continuous", "--config", str(config), "-m", "calibrate", *python]
        command = [sys.executable, "-m", __name__, str(machines), *arguments, *selection, *options]
        with subprocess.Popen(
            [*command, base, head],
            env={**inherited(), **variables},
            cwd=self.conf.conf_dir,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate()[0]
            except KeyboardInterrupt:
                # Killed, asv would leave its benchmark's process alive.
                process.terminate()
                process.communicate()
                raise
        if "SIGNIFICANTLY" not in output:
            raise BrokenError(f"asv continuous gave no verdict:\n{output[-2000:]}")
        rows = re.findall(r"^\| *([+-]) +\|.*\| ([^|]+?) *\|$", output, re.MULTILINE)
        return {key: sign == "+" for sign, key in rows}


if __name__ == "__main__":
    from asv.machine import MachineCollection
    from asv.main import main

    # asv's command line has no option for this, and would write to the user's home.
    _machines = sys.argv.pop(1)
    MachineCollection.get_machine_file_path = staticmethod(lambda: _machines)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
