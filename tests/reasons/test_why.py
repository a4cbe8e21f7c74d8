"""Planted causes, each of which must be named in the first line, with its place."""

import cProfile
import functools
import json
import pstats
import re
from pathlib import Path

import pytest

from scratch import ROOT, Scratch, as_side
from torchpace.checkout import sides
from torchpace.checkout.workspace import Workspace
from torchpace.measure.launcher import Launcher
from torchpace.measure.workers import SideCase
from torchpace.options.shared import Common
from torchpace.reasons import edits, flames, profiling, why
from torchpace.records.profiles import Function, Profile
from torchpace.worker.probes import memory, python_calls
from torchpace.worker.probes.places import Places

# In these sources, a line that starts with - is only the base's, and one with + only the head's.
# A closing comment names a line.
OPS = """
 import torch
+# Every line below has shifted.
-ROUNDS = 0
+ROUNDS = 1
+def validate(i): return i
 def clone(x, w):
     a = x.clone()
     b = a + 1
+    a = x.clone()  # clone
     c = b + 2
     a = x.clone()
     return a @ w
 def unclone(x, w):
-    x = x.clone()  # unclone
     return x @ w
 def edited(x, w):
-    y = x.clone() @ w
+    product = x.clone() @ w
+    spare = w.clone()  # edited
 def copy(x): return x.clone()  # copy
 def helper(x, w):
     copy(x)
+    copy(w)  # helper
 def cast(x, w):
     x = x.to(torch.float32)
+    x = x.double()  # cast
+    w = w.double()
     return x @ w
 def scalar(x, w):
+    x = x * 2.0  # scalar
     return x * x
 class Layer(torch.nn.Module):
     def forward(self, x, w):
         y = x @ w
+        y = x @ w  # module
         return y
 layer = torch.nn.ModuleList([Layer()])
 def module(x, w): return layer[0](x, w)
 def index(x, w):
     rows = torch.arange(512)
+    x = x[rows]  # index
 def loop(x, w):
-    return x @ w
+    for row in x: product(row, w)
+def product(row, w): return row @ w  # loop
 def item(x, w):
     total = w[0, 0].item()
     for value in w[:40, 0]:
+        total += value.item()  # item
         pass
 def tolist(x, w):
+    w.tolist()  # tolist
     return x @ w
 def overhead(x, w):
+    for i in range(5000): validate(i)
     return x @ w
 def spin(x, w):
+    for i in range(200_000): pass
     return x @ w
 def shape(x, w):
-    w = torch.empty(1024, 4)
+    w = torch.empty(1024, 256)
     return x @ w  # shape
 def deepest(y):
+    torch._dynamo.graph_break()  # graph
     return y.sin()
 def deeper(y): return deepest(y + 1) + 1
 @torch.compile(backend="eager")
 def graph(x, w):
     y = x @ w
     torch._dynamo.graph_break()
     return deeper(y).cos()
 @torch.compile(backend="eager")
 def skipped(x, w):
     for _ in range(2):
         w = w + 1
+        if w.sum() > 0: w = w - 1  # skipped
     return w
 def tensors():
     x = torch.ones(2**22)
+    y = x.clone()  # tensors
 def objects():
     x = torch.ones(8)
+    x = x.clone()
+    held = b"x" * 2**25  # objects
 def table():
-    return b""
+    return b"x" * 2**25
 def small():
     x = torch.ones(8)
+    x = x.clone()  # small
 def fails():
+    raise ValueError("no good")
     pass
"""
MODEL = """
 import torch
 from torch import nn
 KEPT = []
 class Block(nn.Module):
     def __init__(self, width):
         super().__init__()
         self.up, self.act, self.down = nn.Linear(32, width), nn.GELU(), nn.Linear(width, 32)
     def forward(self, x):
         return x + self.down(self.act(self.up(x)))  # block
 class Net(nn.Module):
     def __init__(self, widths):
         super().__init__()
         self.embed = nn.Embedding(9, 32)
         self.blocks = nn.ModuleList(map(Block, widths))
     def forward(self, input_ids):
         x = self.embed(input_ids)  # embed
         for block in self.blocks: x = block(x)
         return x
     def generate(self, ids, use_cache=True):
         for step in range(4):
             last = self(input_ids=ids[:, -1:] if use_cache and step else ids)  # step
             ids = torch.cat([ids, last[:, -1:].argmax(-1) % 9], 1)
 def usual(): return Net([64] * 4)
 def wide():
-    return Net([64, 64, 64, 64])
+    return Net([64, 64, 512, 64])  # wide
 def deep():
-    return Net([64] * 4)
+    return Net([64] * 6)  # deep
 @torch.no_grad()
 def cache(net, ids):
     net.generate(
         ids,
+        use_cache=False,  # cache
     )
-@torch.no_grad()
 def grad(net, ids):  # grad
     return net(ids)
 @torch.no_grad()
 def pad(net, ids):
-    length = ids.shape[1]
+    length = 128  # pad
     ids = nn.functional.pad(ids, (0, length - ids.shape[1]))
     return net(input_ids=ids)  # padded
 def widen(net, ids): net(ids).sum().backward()
 @torch.no_grad()
 def deepen(net, ids): net(ids)
 @torch.no_grad()
 def autocast(net, ids):
     with torch.autocast("cpu", torch.bfloat16):
         x = net.blocks[0].up(net.embed(ids))
+        x = x.float()  # float
         return net.blocks[0].down(net.blocks[0].act(x))
 @torch.no_grad()
 def keep(net, ids):
     x = net(ids)
+    KEPT.append(x)  # keep
 @torch.no_grad()
 def hold(net, ids):
     held = []
     for _ in range(8):
         x = net(ids)
+        held.append(x)  # hold
 @torch.no_grad()
 def unbatch(net, ids):
-    net(ids)
+    for row in ids: net(row[None])  # unbatch
"""
SUITE = """
 import torch
 from lib import model
 from lib.deep import ops
 from . import kit
 class Model:
     params = {names}
     def setup(self, name):
         if not hasattr(self, "x"):
             self.x, self.w = torch.rand(512, 1024), torch.rand(1024, 4)
     def time_call(self, name): getattr(ops, name)(self.x, self.w)
 class Net:
     params = {changes}
     def setup(self, name):
         build = {{"widen": model.wide, "deepen": model.deep}}.get(name, model.usual)
         self.net, self.ids = build(), torch.ones(8, 16, dtype=torch.long)
     def time_call(self, name): getattr(model, name)(self.net, self.ids)
 class Memory:
     def time_other(self): ops.small()
     def peakmem_tensors(self): ops.tensors()
     def peakmem_small(self): ops.small()
     def peakmem_objects(self): ops.objects()
     def track_bytes(self): return kit.peak_bytes(ops.tensors)
     track_bytes.unit = "bytes"
     def track_operators(self): return kit.operator_count(ops.small)
 class Held:
     def setup(self): self.table = ops.table()
     def peakmem_setup(self): ops.small()
 def time_suite():
     for _ in range(ops.ROUNDS):
         torch.ones(8)  # suite
 def timeraw_import():
     ops.small()
     return "import lib"
 def time_fails(): ops.fails()
"""
CALLS = {
    "clone": "aten::clone: 2 → 3 calls, +2.00 MiB at <clone>",
    "unclone": "aten::clone: 1 → 0 calls, −2.00 MiB, on the base at <unclone>",
    "edited": "aten::clone: 1 → 2 calls, +16.0 KiB at <edited>",
    "helper": "aten::clone: 1 → 2 calls, +16.0 KiB at <copy> from <helper>",
    "cast": "aten::matmul: dtype float32 → float64, first at <cast>",
    "scalar": "aten::mul: 1 → 2 calls, … at <scalar>",
    "module": "aten::matmul: 1 → 2 calls, +8.00 KiB in … at <module>",
    "index": "aten::index: 0 → 1 call, +2.00 MiB at <index>",
    "loop": "aten::matmul: 1 → 512 calls… at <loop>; a Python loop in loop",
    "item": "host synchronisations: 1 → 41 at <item>",
    "tolist": "host synchronisations: 0 → 1 at <tolist>",
    "overhead": "Python calls: …, from overhead; validate (lib/deep/ops.py): 0 → 5,000",
    "spin": "Python time in spin (lib/deep/ops.py): …",
    "shape": "aten::matmul: shapes 512×1024, 1024×4 → 512×1024, 1024×256, … at <shape>",
    "graph": "graph breaks: 1 → 2 at <graph> (…graph_break…)",
    "skipped": "graph breaks: 0 → 1 at <skipped> (…)",
}
CHANGES = {
    "cache": "Net: input_ids 8×1 → 8×(17–19), 3.68× as much; profiled: forward …;"
    " edited at <cache>, runs at <step>",
    "grad": "autograd is now on for 17 operators in Net, which no backward pass uses;"
    " peak tensor memory: … KiB → … KiB; edited at <grad>, runs at <embed>",
    "pad": "Net: input_ids 8×16 → 8×128, 8.00× as much; …; edited at <pad>, runs at <padded>",
    "widen": "blocks.2: 29,120 more parameters (up.weight 64×32 → 512×32);"
    " profiled: forward …, backward …; edited at <wide>, runs at <block>",
    "deepen": "blocks.{4,5}: 0 → 2 calls; profiled: forward 0 → …; edited at <deep>, …",
    "autocast": "aten::gelu: dtype bfloat16 → float32 in blocks.0.act, first at <float>",
    "keep": "tensors kept after the call: 0 B → 16.0 KiB, the results of aten::add in blocks.3;"
    " edited at <keep>, runs at <block>",
    "hold": "peak tensor memory: …, holding more results of aten::add in blocks.3;"
    " edited at <hold>, runs at <block>",
    "unbatch": "Net: 1 → 8 calls, input 8×16 → 1×16; profiled: forward …; edited at <unbatch>",
}
FIRST_LINES = {
    **{f"Model.time_call({name})": line for name, line in CALLS.items()},
    "time_suite": "aten::ones: 0 → 1 call, +32 B at <suite>",
    "Memory.peakmem_tensors": "aten::clone: 0 → 1 call, +16.0 MiB at <tensors>",
    "Memory.track_bytes": "aten::clone: 0 → 1 call, +16.0 MiB at <tensors>",
    "Memory.track_operators": "aten::clone: 0 → 1 call, +32 B at <small>",
}
ONLY_LINES = {
    "Memory.peakmem_objects": "resident memory added by the call: … at <objects>",
    "Held.peakmem_setup": "memory before the call, from imports and setup: …",
    "timeraw_import": "it runs in a process …",
    "time_fails": "ValueError: no good",
}


def sources(sign):
    suite = SUITE.format(names=list(CALLS), changes=list(CHANGES))
    texts = {"lib/deep/ops.py": OPS, "lib/model.py": MODEL, "benchmarks/suite.py": suite}
    return {
        path: "".join(line[1:] for line in text.splitlines(True) if line[0] in (" ", sign))
        for path, text in texts.items()
    }


PLACES = {
    f"<{line.rpartition('  # ')[2]}>": f"{path}:{number}"
    for sign in "-+"
    for path, text in sources(sign).items()
    for number, line in enumerate(text.splitlines(), 1)
}


def reads(line, wanted):
    wanted = re.sub(r"<\w+>", lambda name: PLACES[name[0]], wanted)
    return re.fullmatch(".*".join(map(re.escape, wanted.split("…"))), line)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("why") / "demo")
    kit = (ROOT / "benchmarks/kit.py").read_text(encoding="utf-8")
    empty = {"lib/__init__.py": "", "lib/deep/__init__.py": ""}
    (project.path / "lib.py").unlink()
    project.commit("Base", {**sources("-"), **empty, "benchmarks/kit.py": kit})
    project.commit("Head", sources("+"))
    return project


@pytest.fixture(scope="module")
def profiled(planted):
    """One bench for all the causes, since importing torch takes longer than any of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(planted.path)
        patch.setenv("OMP_NUM_THREADS", "1")
        project = Workspace(Path.cwd(), Common())
        targets = sides.targets(project, "HEAD^", "HEAD")
        with sides.built(project, *targets) as built, Launcher(built) as launcher:
            known = {
                case.label.removeprefix("suite."): case for case in launcher.inventory(1).cases
            }

            @functools.cache
            def profiles(label):
                both = [SideCase(n, known[label]) for n in (0, 1)]
                if label.startswith("Net"):
                    folders = [planted.path.parent / label / side for side in ("base", "head")]
                    for folder in folders:
                        folder.mkdir(parents=True)
                    return profiling.profile(launcher, both, folders)
                return profiling.attempt(launcher, both)

            yield known, profiles, edits.between(*built)


@pytest.fixture(scope="module")
def reasons(profiled):
    known, profiles, edited = profiled

    def lines(label, quantity=None):
        if isinstance(found := profiles(label), str):
            return [found]
        used = edits.used(edited, found[1]) if label.startswith("Net") else []
        return why.lines(*found, [], quantity or why.quantity(known[label]), used)[:3]

    return lines


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_model_is_told_in_its_terms_with_the_edit(reasons, change):
    found = reasons(f"Net.time_call({change})")
    assert reads(found[0], CHANGES[change]), found
    endings = [line.partition("; edited at ")[2] for line in found[:2]]
    assert not any(endings) or len(set(endings)) == len(endings)


@pytest.mark.parametrize("change", ["grad", "pad", "widen", "hold"])
def test_its_peak_has_the_same_reason(reasons, change):
    found = reasons(f"Net.time_call({change})", "tensors")
    assert reads(found[0], CHANGES[change]), found


def test_a_backward_operator_has_its_forward_ones_module_and_line(profiled):
    _, head = profiled[1]("Net.time_call(widen)")
    products = [one for one in head.operators if one.name == "aten::mm" and "512" in one.shapes]
    assert {(o.title, o.module, str(head.places[o.stack[0]])) for o in products} == {
        ("aten::mm (backward)", f"blocks.2.{name}", PLACES["<block>"]) for name in ("up", "down")
    }


def test_the_flame_graph_and_the_trace_go_through_frames_modules_and_operators(profiled):
    both = profiled[1]("Net.time_call(deepen)")
    boxes, paths = flames.boxes(both), []
    for box in boxes:
        paths.append((*paths[box.parent], box.name) if paths else ())
    frames = ("deepen (model.py)", "Net", "blocks.5: Block", "up: Linear")
    (added,) = (
        b for b, path in zip(boxes, paths, strict=True) if path[-5:] == (*frames, "aten::linear")
    )
    assert added.seconds[0] == 0 < added.seconds[1] < boxes[0].seconds[1]
    same = {box.name: box.same_work for box in boxes}
    assert [same[name] for name in ("Net", "blocks.3: Block", "blocks.4: Block")] == [
        False,
        True,
        False,
    ]

    events = json.loads(Path(both[1].files[0]).read_text())["traceEvents"]
    spans = [(e["name"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X"]
    _, start, end = max((span for span in spans if span[0] == "aten::gelu"), key=lambda s: s[1])
    around = [name for name, since, until in spans if since < start and end < until]
    assert around[-4:] == [*frames[:3], "act: GELU"]
    assert not any(name.startswith("torchpace") for name, *_ in spans)

    backward = {one.frames[-5:] for one in profiled[1]("Net.time_call(widen)")[1].stacks}
    assert ("backward", "Net", "blocks.2: Block", "up: Linear", "aten::mm") in backward


def test_an_edit_is_a_line_of_code_that_differs_or_the_one_beside_a_deletion():
    old = b'N = 1\ndef f():\n    "Old."\n    a()\ndef g():\n    a()\n    b()\ndef h():\n    a()\n'
    new = b'import x\nN = 2\ndef f():\n    "New."\n    a()\ndef g():\n    a()\ndef h():\n    a()\n'
    found = [(edit.function, *edit.lines) for edit in edits.in_file("a.py", old, new)]
    assert found == [("", 2), ("g", 7)]


@pytest.mark.parametrize("label", FIRST_LINES)
def test_the_cause_and_its_place_are_in_the_first_line(reasons, label):
    found, wanted = reasons(label), FIRST_LINES[label]
    if wanted.startswith("aten::"):
        # Their rank among the operators depends on the clock.
        found = [line for line in found if not line.startswith(("Python", "time in"))]
    assert reads(found[0], wanted), found


@pytest.mark.parametrize("label", ONLY_LINES)
def test_an_operator_that_is_not_the_cause_is_not_named(reasons, label):
    (found,) = reasons(label)
    assert reads(found, ONLY_LINES[label]), found


def test_a_difference_that_cannot_move_the_value_gets_no_line(reasons):
    assert reasons("Memory.peakmem_small") == []


def test_one_case_gets_its_tables_and_a_trace(project, tmp_path):
    suite = "import torch, lib\nx = torch.ones(512, 1024)\ndef time_it(): lib.work(x)"
    project.write({"benchmarks/suite.py": suite, "lib.py": "def work(x):\n    x.clone()"})
    output = project.torchpace("explain", "time_it", "-o", tmp_path).stdout
    assert re.search(r"aten::clone\W+lib.py:2\b.*2.00 MiB", output), output
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::clone" in {event["name"] for event in events}


def test_without_torch_the_python_part_reaches_every_format(project, tmp_path):
    assert "cases match" in project.torchpace("explain", "Work", status=2).stderr
    slower = """
        def step(): return 0.0001
        class Costs:
            def __getitem__(self, kind): return sum([step() for _ in range(99)])
        COST = Costs()
    """
    project.write({"lib.py": slower})
    outputs = {kind: tmp_path / f"out.{kind}" for kind in ("json", "markdown", "html")}
    options = [part for kind, path in outputs.items() for part in (f"--{kind}", path)]
    done = project.torchpace("compare", "-b", "'a'", *options, status=1)
    for text in (done.stdout, *(path.read_text() for path in outputs.values())):
        assert "Python calls" in text
    assert "step (lib.py): 0 → 99" in project.torchpace("explain", "'a'", "HEAD").stdout


def test_a_case_that_runs_cprofile_has_its_calls_counted_within_and_after(tmp_path, monkeypatch):
    as_side(monkeypatch, tmp_path)
    profiler = cProfile.Profile()

    def within():
        pass

    def after():
        pass

    def call():
        profiler.runcall(lambda: [within() for _ in range(3)])
        assert pstats.Stats(profiler).total_calls
        after()

    found = python_calls.functions([call, call], Places(str(tmp_path)))
    calls = {row["name"].rpartition(".")[2]: row["calls"] for row in found}
    assert (calls["within"], calls["after"]) == (3, 1)


def test_of_several_cases_it_takes_the_usual_one_that_runs_here(project):
    suite = """
        class Work:
            param_names, params = ["unit", "threads"], [["tpu", "here"], [1, 2]]
            rank_params = {"threads": 2}
            def setup(self, unit, threads):
                if unit == "tpu": raise NotImplementedError("no TPU")
            def time_it(self, unit, threads): pass
            def peakmem_it(self, unit, threads): pass
    """
    project.write({"benchmarks/suite.py": suite})
    assert "time_it(here, threads=2)" in project.torchpace("explain", "Work").stdout
    assert (
        "time_it(here, threads=1)"
        in project.torchpace("explain", "Work", "--param", "threads=1").stdout
    )


def test_a_dependency_beside_the_project_is_not_the_project(tmp_path, monkeypatch):
    files = {
        "site/lib/a.py": "",
        "site/lib-1.dist-info/RECORD": "lib/a.py,,",
        "site/lib-1.dist-info/direct_url.json": '{"url": "file:///lib-1-py3-none-any.whl"}',
        "site/other/b.py": "",
        "site/other-1.dist-info/RECORD": "other/b.py,,",
    }
    Scratch(tmp_path).write(files)
    (tmp_path / "link").symlink_to(tmp_path / "site")
    as_side(monkeypatch, tmp_path / "link")
    places = Places(str(tmp_path / "benchmarks"))
    assert places.source(str(tmp_path / "site/lib/a.py")).path == "lib/a.py"
    assert places.source(str(tmp_path / "site/other/b.py")) is None


def test_a_mem_case_is_explained_by_what_it_returns():
    base, head = (Profile(result=memory.by_type({"data": [b"x" * n]})) for n in (2**10, 2**20))
    (found,) = why.lines(base, head, [], "result")
    assert reads(found, "bytes objects in the result: … KiB → 1.00 MiB")


def test_when_nothing_explains_a_change_it_says_so():
    assert why.lines(Profile(), Profile(), [], "time") == []
    assert why.lines(Profile(), Profile(), ["torch 1 → 2"], "time") == ["packages: torch 1 → 2"]


def test_fewer_calls_in_all_do_not_lead_the_reason_for_a_new_loop():
    def side(ours, builtin):
        own = Function(name="f", file="f.py", calls=ours, seconds=ours, callees=0)
        return Profile(
            functions=[own, Function(name="len", file="", calls=builtin, seconds=0, callees=0)]
        )

    first, *_ = why.lines(side(1, 900), side(200, 0), [], "other")
    assert first == "Python calls of f (f.py): 1 → 200, though fewer in all"


def test_seconds_explain_only_time():
    base, head = (
        Profile(functions=[Function(name="f", file="f.py", calls=1, seconds=s, callees=0)])
        for s in (1, 2)
    )
    assert why.lines(base, head, [], "time")[0].startswith("Python time in f")
    assert why.lines(base, head, [], "resident") == []
    assert why.lines(base, head, [], "other") == []
