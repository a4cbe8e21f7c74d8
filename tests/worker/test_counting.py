"""The recorder of work: exact at any length, and never silent about what it could not count."""

import torch

from libraries import LAX, OPTIONS, library, states
from torchpace.worker.probes import chunks, work


def test_counts_do_not_depend_on_where_the_profilers_chunks_end(monkeypatch):
    def call():
        x = torch.ones(8, requires_grad=True)
        for _ in range(3000):
            (x * 2).sum().backward()
            x.grad[0].item()

    monkeypatch.setattr(chunks, "_FIRST_CHUNK", 600)
    whole = work.record(call)["counts"]
    digested, digest = [], work._Recorder._digest
    monkeypatch.setattr(chunks, "_FIRST_CHUNK", 0.01)
    monkeypatch.setattr(chunks, "_LONGEST_CHUNK", 0.01)
    monkeypatch.setattr(
        work._Recorder, "_digest", lambda *given: digested.append(1) or digest(*given)
    )
    assert work.record(call)["counts"] == whole
    assert whole["synchronisations"] == 3000
    assert len(digested) > 2


def test_nothing_passes_for_want_of_one_of_torchs_private_interfaces(tmp_path):
    lib = "import torch\ndef work():\n    return torch.ones({})"
    files = {
        "lib.py": lib.format(1),
        "tests/test_it.py": "import lib\ndef test_it():\n    lib.work()",
        "conftest.py": "import torch\ndel torch.autograd.profiler._enable_profiler",
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format(2)})
    data, _ = project.compare(*OPTIONS, *LAX, status=3)
    assert states(data) == {"work": "not judged"}
    assert "_enable_profiler" in data["edits"][0]["cause"]
