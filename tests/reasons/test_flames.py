"""The flame graphs of `explain` and of a comparison's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from torchpace.reasons import flames
from torchpace.records.profiles import Profile, Stack

HOSTILE = "<img src=x onerror=alert(1)></script>"
SLOWER = """
    def step(): return sum(range(200_000)) * 0 + 0.002
    class Costs:
        def __getitem__(self, kind): return step()
    COST = Costs()
"""


def profile(**seconds):
    rows = (Stack(frames=name.split("_"), seconds=one) for name, one in seconds.items())
    return Profile(stacks=list(rows))


def box(page, name):
    return page.locator(".box").and_(page.get_by_text(name, exact=True))


def test_a_small_graph_keeps_the_widest_boxes_of_either_side_with_their_whole_times():
    base, head = profile(a=1, a_gone=5, a_tiny=0.1), profile(a=1, a_tiny=0.1, a_new=50)
    assert [one[:3] for one in flames.boxes([base, head], 4)] == [
        ("the call", -1, [6.1, 51.1]),
        ("a", 0, [6.1, 51.1]),
        ("new", 1, [0, 50]),
        ("gone", 1, [5, 0]),
    ]
    assert flames.boxes([base, Profile()]) == []


def test_widths_are_times_and_colours_are_changes(page, tmp_path):
    base = profile(net_same=2, net_gone=2, **{f"net_{HOSTILE}": 2})
    head = profile(net_same=2, net_new=4, **{f"net_{HOSTILE}": 2})
    for side, seconds in ((base, 0), (head, 0.04)):
        side.stacks.append(Stack(frames=["net", "steady"], seconds=seconds, size=5))
    path = tmp_path / "flame.html"
    text = flames.page(HOSTILE, ["main", "HEAD"], [HOSTILE], flames.boxes([base, head]))
    path.write_text(text, encoding="utf-8")
    page.goto(path.as_uri())

    def share(name):
        return (
            box(page, name).bounding_box()["width"] / page.locator(".flame").bounding_box()["width"]
        )

    assert [share("new"), share(HOSTILE)] == pytest.approx([1 / 2, 1 / 4], abs=0.01)
    expect(box(page, "new")).to_have_css("background-color", "rgb(240, 98, 88)")
    expect(box(page, "same")).to_have_css("background-color", "rgb(226, 229, 233)")
    expect(box(page, "steady")).to_have_css("background-color", "rgb(229, 203, 204)")
    box(page, "net").hover()
    expect(page.locator(".readout")).to_contain_text("6 s → 8.04 s")

    page.get_by_role("button", name="Widths of the base").click()
    expect(box(page, "gone")).to_have_css("background-color", "rgb(92, 154, 240)")
    assert share("gone") == pytest.approx(1 / 3, abs=0.01)
    box(page, "gone").click()
    assert share("gone") == pytest.approx(1, abs=0.01)
    assert len(text) < 100_000


def test_it_works_by_keyboard_and_by_touch_and_keeps_the_order_of_the_layers(page, tmp_path):
    path = tmp_path / "flame.html"
    graph = flames.boxes([profile(net_first=1, net_second=3, net_second_inner=1)])
    path.write_text(flames.page("case", ["HEAD"], [], graph), encoding="utf-8")
    page.goto(path.as_uri())
    for key in "Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(box(page, "second")).to_be_focused()
    expect(box(page, "first")).to_have_count(0)
    page.keyboard.press("Escape")
    first = box(page, "first").bounding_box()
    assert first["x"] < box(page, "second").bounding_box()["x"]
    touch = page.context.new_cdp_session(page)
    for kind, points in ("Start", [{"x": first["x"] + 5, "y": first["y"] + 5}]), ("End", []):
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator(".readout")).to_have_text("first: 1 s")


def test_a_comparisons_page_has_a_graph_for_each_changed_case(project, page, tmp_path):
    project.write({"lib.py": SLOWER})
    project.torchpace("compare", "--html", tmp_path / "out.html", status=1)
    page.goto((tmp_path / "out.html").as_uri())
    expect(box(page, "step (lib.py)").first).to_have_css("background-color", "rgb(240, 98, 88)")
    page.locator("details:not([open]):has(.flame) summary").click()
    expect(box(page, "step (lib.py)").last).to_be_visible()
