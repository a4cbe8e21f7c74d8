"""The manual's worked example, on the real model."""

import os
import re
import shutil
from pathlib import Path

import pytest

from scratch import ROOT, Scratch, run

# The tests have a cache of their own, in which the model would be fetched for every run.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")


@pytest.mark.slow
def test_the_manuals_edit_gets_the_manuals_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(CACHE)))
    manual = (ROOT / "docs/example.md").read_text(encoding="utf-8")
    app = Scratch(shutil.copytree(ROOT / "examples/embedding_app", tmp_path / "app"))
    app.git("init", "--initial-branch=main")
    app.commit("Start")
    run(["sh", "-c", re.search("(?m)^sed .*", manual)[0]], app.path)
    output = app.torchpace("explain", "time_embed", "main", "--python=same").stdout

    def reason(text):
        return re.sub(r"forward [^;]+", "", re.search("why: .*", text)[0])

    assert "BertModel: input_ids 2×14 → 2×128" in reason(output)
    assert reason(output) == reason(manual)
    assert re.search(r"encoder\.layer\.\d\W+BertLayer\W+1 → 1", output), output
