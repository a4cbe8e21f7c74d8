"""`torchpace.rank`, on plain callables."""

import asyncio
import collections
import functools
import io
import json
import os
import random
import re
import sys
import time

import numpy as np
import pytest
import torch

import torchpace
from scratch import ROOT, run, strict_json
from torchpace.measure import turns
from torchpace.records import RankRow
from torchpace.worker import timing

X = torch.randn(64, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    for name in ("WARM_SECONDS", "LEAST_SECONDS", "MOST_SECONDS"):
        monkeypatch.setattr(turns, name, 0.002)


def ranked(variants, inputs=(X,), **options):
    result = torchpace.rank(variants, inputs, repeats=2, **options)
    return result, {row.variant: row for row in result.rows}


@pytest.fixture
def spend(monkeypatch):
    """Stops the clock but for what the callables spend, and a little for each look at it."""
    now, noise = [0.0], random.Random(0)

    def read():
        now[0] += 1e-7
        return now[0]

    def spend(seconds):
        now[0] += seconds * noise.lognormvariate(0, 0.003)

    monkeypatch.setattr(time, "perf_counter", read)
    monkeypatch.setattr(timing, "now", read)
    return spend


def test_speed_ups_standings_and_intervals_follow_the_costs(spend):
    costs = {"base": 2e-3, "quick": 1e-3, "close": 1.05e-3}
    result = torchpace.rank({name: lambda cost=cost: spend(cost) for name, cost in costs.items()})
    assert [row.standing for row in result.rows] == ["slower", "fastest", "slower"]
    for row in result.rows:
        assert row.speedup == pytest.approx(2e-3 / costs[row.variant], rel=0.01)
        assert row.interval[0] <= row.speedup <= row.interval[1]
    assert "Result: quick is fastest" in str(result)


def test_identical_callables_tie_on_a_machine_that_slows_down(spend):
    calls = []

    def work():
        calls.append(None)
        spend(1e-3 * 1.002 ** len(calls))

    result = torchpace.rank({"a": work, "b": work})
    assert [row.standing for row in result.rows] == ["tie", "tie"]


def test_queued_work_is_waited_for(spend, monkeypatch):
    """There may be no GPU here, so a list stands for its queue."""
    queue = []

    def synchronize():
        while queue:
            spend(queue.pop())

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    with torch.autograd.profiler.profile():
        result, rows = ranked(
            {"a": lambda: queue.append(3e-3), "b": lambda: queue.append(1e-3)}, ()
        )
    assert rows["b"].speedup == pytest.approx(3, rel=0.02)
    assert "Memory was not measured" in str(result)


def test_rows_are_those_of_the_json_with_peak_bytes_and_nothing_is_printed(capfd):
    result, rows = ranked({"one": lambda x: x + x, "two": lambda x: x.clone() + x})
    assert capfd.readouterr() == ("", "")
    assert [row.peak_bytes for row in result.rows] == [X.nbytes, 2 * X.nbytes]
    assert (rows["one"].baseline, rows["one"].checked, rows["two"].checked) == (True,) * 3
    assert strict_json(result.to_json())["rows"][1].keys() == RankRow.model_fields.keys()
    assert "not checked" not in str(result)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda x: (x * 2.01, {"n": 3}), "values differ"),
        (lambda x: (x[1:] * 2, {"n": 3}), "the shape is (63, 32)"),
        (lambda x: (x.double() * 2, {"n": 3}), "the dtype is float64"),
        (lambda x: (x * 2, {"n": 4}), "at [1]['n'], 4 is not 3"),
        (lambda x: (x * torch.nan, {"n": 3}), "nan is not"),
        (lambda x: None, "None is not"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: (row for row in x), "the length is 64, not 2"),
    ],
)
def test_a_wrong_answer_is_broken_and_gets_no_time(wrong, words):
    result, rows = ranked({"right": lambda x: (x * 2, {"n": 3}), "wrong": wrong})
    assert (rows["wrong"].standing, rows["wrong"].seconds) == ("broken", None)
    assert words in rows["wrong"].reason
    assert words in str(result)
    assert result.exit_status == 3


def test_a_pause_that_uses_up_the_warming_time_does_no_harm(monkeypatch):
    monkeypatch.setattr(turns, "WARM_SECONDS", 0)
    _, rows = ranked({"a": torch.neg, "b": torch.neg})
    assert all(row.seconds > 0 for row in rows.values())


def test_tiny_values_are_not_all_close_and_rounding_is():
    variants = {"a": lambda x: x * 1e-9, "zeros": torch.zeros_like, "b": lambda x: x / 1e9}
    _, rows = ranked(variants)
    assert (rows["zeros"].standing, rows["b"].checked) == ("broken", True)


def test_the_check_can_be_loosened_replaced_or_left_out():
    variants = {"exact": lambda x: x * 2, "half": lambda x: x.half() * 2}
    assert ranked(variants, rtol=1e-2)[1]["half"].checked
    assert ranked(variants, check=lambda got, want: got.shape == want.shape)[1]["half"].checked
    assert ranked(variants, check=lambda *_: False)[1]["half"].standing == "broken"
    result, rows = ranked(variants, check=False)
    assert (rows["half"].checked, result.exit_status) == (False, 0)
    assert "Answers were not checked" in str(result)


def test_a_callable_that_changes_its_inputs_always_gets_them_unchanged():
    seen, given = set(), X.clone()

    def in_place(x):
        seen.add(x.sum().item())
        return x.mul_(2)

    result, rows = ranked({"in place": in_place, "pure": lambda x: x * 2}, (given,))
    assert seen == {X.sum().item()}
    assert torch.equal(given, X)
    assert (rows["pure"].checked, result.exit_status) == (True, 0)
    assert "in place changes its inputs" in str(result)


def test_inputs_that_are_used_up_are_whole_for_every_call(tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    seen = set()

    def read(*streams):
        seen.add(tuple(len(list(stream)) for stream in streams))

    with open(tmp_path / "lines") as file:
        for stream in (io.StringIO("a\nb\n"), iter([1, 2]), file):
            assert "a changes its inputs" in str(ranked({"a": read}, (stream,))[0])
    assert seen == {(2,)}
    assert "changes its inputs" not in str(ranked({"a": lambda *_: 1}, (io.StringIO(), X, abs))[0])


def test_async_and_lazy_variants_do_their_whole_work(spend):
    async def later():
        await asyncio.sleep(0)
        return [spend(2e-3) or 1]

    async def stream():
        yield spend(3e-3) or 1

    lazy = {"async": later, "stream": stream, "lazy": lambda: (spend(4e-3) or 1 for _ in "a")}

    async def as_in_a_notebook():
        return ranked({"plain": lambda: [spend(1e-3) or 1], **lazy}, ())[0]

    rows = asyncio.run(as_in_a_notebook()).rows
    assert [row.seconds for row in rows] == pytest.approx([1e-3, 2e-3, 3e-3, 4e-3], rel=0.02)
    assert all(row.checked for row in rows)


def test_a_variant_that_remembers_its_answer_is_pointed_out():
    kept = {}

    def plain(n):
        return time.sleep(0.02) or [n]

    def by_hand(n):
        return kept.get(n) or kept.setdefault(n, plain(n))

    cached = functools.lru_cache(plain)
    result, _ = ranked({"plain": plain, "a": lambda n: cached(n), "b": by_hand}, (3,))
    assert [note.partition(".")[0] for note in result.notes] == [
        "a is answered by the lru_cache of plain",
        "b seems to keep its answer in a cache",
    ]


def test_approximate_variants_compete_with_their_errors(spend):
    def costing(seconds, answer):
        return lambda x: spend(seconds) or {"y": answer(x)}

    variants = {
        "exact": costing(4e-3, torch.clone),
        "half": costing(2e-3, torch.Tensor.half),
        "worse": costing(3e-3, torch.round),
        "nan": costing(1e-3, torch.log),
        "unnamed": costing(1e-3, lambda x: x + 0.1 * (x == x.max()) + 0.01),
    }
    result = torchpace.rank(variants, (X,), approximate=["half", "worse", "nan"], items=64)
    exact, half, worse, nan, unnamed = result.rows
    assert (exact.max_error, exact.cosine) == (0, pytest.approx(1))
    assert worse.max_error == pytest.approx((X - X.round()).abs().max().item())
    assert worse.cosine == pytest.approx(torch.cosine_similarity(X.ravel(), X.round().ravel(), 0))
    assert [row.best_trade_off for row in (exact, half, worse)] == [True, True, False]
    assert (nan.standing, unnamed.standing) == ("broken", "broken")
    assert f"at worst, at {list(divmod(X.argmax().item(), 32))}" in unnamed.reason
    assert half.items_per_second == pytest.approx(32_000, rel=0.02)
    assert [half.median_seconds, half.p95_seconds] == pytest.approx([2e-3] * 2, rel=0.02)
    assert min(half.samples) <= half.median_seconds <= half.p95_seconds <= max(half.samples)
    assert f"half (max error {half.max_error:.2g}) is fastest" in str(result)
    assert 'data-plot="trade-offs"' in result.to_html()


def test_keyword_inputs_reach_a_module_whose_weights_are_counted():
    class Masked(torch.nn.Linear):
        def forward(self, x, mask=1):
            return super().forward(x * mask)

    model, batch = Masked(32, 8), {"x": X, "mask": X > 0}
    variants = {"module": model, "closure": lambda **given: model(**given)}
    for options in ({"inputs": (), "kwargs": batch}, {"inputs": collections.UserDict(batch)}):
        result, _ = ranked(variants, **options)
        assert [(row.checked, row.weight_bytes) for row in result.rows] == [(True, 33 * 8 * 4)] * 2
    assert "passed as keyword arguments: x, mask" in str(result)
    assert "was ranked apart" in str(ranked({"a": abs}, {"small": 1, "large": 2})[0])


def test_what_returns_nothing_is_judged_by_its_inputs_and_their_gradients():
    def sort(values):
        values.sort()

    _, rows = ranked({"a": sort, "b": sort, "c": list.reverse}, ([2, 3, 1],))
    assert (rows["b"].checked, rows["c"].standing) == (True, "broken")
    variants = {
        "a": lambda x: (x * x).sum().backward(),
        "b": lambda x: x.square().sum().backward(),
        "c": lambda x: x.sum().backward(),
    }
    _, rows = ranked(variants, (X.clone().requires_grad_(),))
    assert (rows["b"].checked, rows["c"].standing) == (True, "broken")


def test_a_buffer_that_is_right_only_once_is_broken():
    total = torch.zeros_like(X)
    _, rows = ranked({"a": lambda x: x * 1, "b": total.add_})
    assert "on a later call" in rows["b"].reason


def test_a_closure_that_changes_what_it_captures_is_pointed_out():
    x = X.clone()
    result, rows = ranked({"a": lambda: x + 1, "b": lambda: x.add_(1), "c": lambda: x + 5}, ())
    assert "pass that tensor in `inputs`" in str(result)
    assert (rows["b"].checked, rows["c"].checked) == (True, False)


def test_random_callables_draw_the_same_numbers_and_leave_the_generators_alone():
    def noisy(x):
        return torch.dropout(x, 0.5, True) + random.random() + np.random.rand()

    before = torch.get_rng_state(), random.getstate()
    _, rows = ranked({"a": noisy, "b": noisy, "c": lambda x: x * torch.rand_like(x)})
    assert rows["b"].checked
    assert "The baseline's answer is random" in rows["c"].reason
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def test_one_callable_cannot_change_torchs_settings_for_another():
    seen, threads = set(), torch.get_num_threads()

    def look():
        seen.add((torch.get_num_threads(), torch.is_grad_enabled()))

    ranked({"off": lambda: torch.set_grad_enabled(False), "look": look}, (), threads=1, check=False)
    assert seen == {(1, True)}
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (threads, True)


def test_each_size_is_ranked_apart_and_compiled_code_that_runs_eagerly_is_starred():
    def double(x):
        return x * 2

    variants = {"eager": double, "compiled": torch.compile(double, backend="eager", dynamic=False)}
    with torch._dynamo.config.patch(recompile_limit=1):
        result, _ = ranked(variants, [(X,), (X[:8],), (X[:4],)])
    compiled = [row for row in result.rows if row.variant == "compiled"]
    assert [row.params["inputs"] for row in compiled] == ["64×32", "8×32", "4×32"]
    assert [row.facts["ran_eagerly"] for row in compiled] == [False, True, True]
    assert compiled[0].facts["compile_seconds"] > 10 * compiled[0].seconds
    assert "* ran no compiled code" in str(result)


def test_a_notebook_gets_a_table_and_a_plot_in_which_names_stay_text():
    result, _ = ranked({"<b>a": torch.neg, "b": torch.neg}, {"<i>small": X[:2], "large": X})
    html = result._repr_html_()
    assert all(words in html for words in ("<table", "<svg", "&lt;b&gt;a", "&lt;i&gt;small"))
    assert not re.search("<(b|i|script)>", html)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"variants": [abs]}, "callables by name"),
        ({"variants": {"a": X}}, "Give the function itself"),
        ({"inputs": X}, r"such as \(x,\)"),
        ({"inputs": [X, X]}, "list of tuples"),
        ({"repeats": 1}, "at least 2"),
        ({"repeats": 3, "budget": 1}, "not both"),
        ({"budget": "1s"}, "at least 0"),
        ({"check": False, "rtol": 0.1}, "need check=True"),
        ({"variants": {"a": int, "b": int}, "check": lambda a, b: a - b}, "returned a number"),
        ({"inputs": ((n for n in "ab"),)}, "would use it up"),
        ({"approximate": ["b"]}, "names no variant b"),
        ({"items": [1, 2]}, "one for each set"),
    ],
)
def test_wrong_usage_says_what_to_give(arguments, words):
    with pytest.raises(torchpace.UsageError, match=words):
        torchpace.rank(**{"variants": {"a": abs}, **arguments})


def test_it_needs_no_repository_no_torch_and_no_asv(tmp_path):
    script = """
import json, sys, torchpace
rows = torchpace.rank({"a": sorted, "b": lambda v: sorted(v[::-1])}, ([3, 1],), budget=0).rows
print(json.dumps([[row.checked for row in rows], sorted({"torch", "asv"} & set(sys.modules))]))
"""
    assert json.loads(run([sys.executable, "-c", script], tmp_path).stdout) == [[True, True], []]
    assert not os.listdir(tmp_path)


def test_the_manuals_first_example_runs(capsys):
    manual = (ROOT / "docs/rank.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace("1024", "16"), {})
    output = capsys.readouterr().out
    assert "speed-up [95%]" in output
    assert re.findall(r"broken: callables (\w+): wrong answer", output) == ["no_sum"]
    assert "not checked" not in output
