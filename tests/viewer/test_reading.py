"""What the page says of a model is true, and can be found, seen and left again."""

import re

import pytest
from formats.support import tflite_file
from viewer.models import fan, layers, loop, separable

import opweave as ow
from opweave.cli import main

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """Open the page of a model, which is written only once."""
    pages = {}

    def visit(page, make, *options):
        if make not in pages:
            folder = tmp_path_factory.mktemp("zoo") / "speech" / "1"
            folder.mkdir(parents=True)
            pages[make] = folder / "page.html"
            with pytest.raises(SystemExit, match="0"):
                main(["view", str(make(folder)), "-o", str(pages[make]), *options])
        page.goto(pages[make].as_uri())
        return page.locator("#details")

    return visit


def quantised(folder):
    return tflite_file(folder, "vision.int8")


def box(page, label):
    return page.get_by_role("treeitem", name=label, exact=True)


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def is_inside(inner, outer):
    return all(
        outer[start] <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_a_quantised_tensor_shows_its_scale_and_zero_point(page, visit, tmp_path):
    details = visit(page, quantised, "--no-profile")
    (spec,) = ow.load(quantised(tmp_path)).inputs.values()
    own = f"scale {spec.scale:.7g}, zero point {spec.zero_point}"
    find(page, "CONV_2D")
    expect(details).to_contain_text(own)
    expect(details).to_contain_text(
        re.compile(r"scales from \S+ to \S+ along axis 0, zero point 0")
    )
    details.get_by_role("button").first.click()
    expect(details.locator("p")).to_have_text("Input")
    expect(details).to_contain_text(own)


def test_the_title_says_which_model_it_is(page, visit):
    visit(page, quantised, "--no-profile")
    expect(page).to_have_title("speech/1/model.tflite · opweave")


def test_strings_have_a_type_and_a_shape(page, visit):
    details = visit(page, loop, "--no-profile")
    find(page, "AsString")
    expect(details.locator("li").first).to_have_text("string[2]")


def test_a_loop_has_the_files_ops_and_can_be_followed_round(page, visit):
    details = visit(page, loop, "--no-profile")
    find(page, "NextIteration")
    for op, name in [("NextIteration", "Merge"), ("Merge", "Switch"), ("Switch", "wide0")]:
        expect(details.locator("p")).to_have_text(op)
        expect(details.locator("li").first).to_have_text("float32[]")
        details.locator("ul").last.get_by_role("button", name=name).click()
    for name in ("AddN", "NextIteration"):
        details.locator("ul").last.get_by_role("button", name=name).click()
    expect(details.locator("h2")).to_have_text("rnn/while/NextIteration")
    rows = [box(page, name).bounding_box()["y"] for name in ("Enter", "Merge", "NextIteration")]
    assert rows == sorted(rows)
    expect(page.locator(".edge.back")).to_have_count(1)


def test_an_opened_scope_comes_into_view(page, visit):
    visit(page, loop, "--no-profile")
    page.get_by_role("button", name="Fold all").click()
    box(page, "rnn").click()
    box(page, "while").click()
    assert is_inside(box(page, "while").bounding_box(), page.locator("#canvas").bounding_box())


def test_a_folded_scope_shows_the_shape_that_leaves_it(page, visit):
    visit(page, loop, "--no-profile")
    page.get_by_role("button", name="Fold all").click()
    expect(box(page, "side").locator("text").last).to_have_text("2")


def test_a_wide_graph_opens_whole(page, visit):
    visit(page, fan, "--no-profile")
    assert is_inside(page.locator("#world").bounding_box(), page.locator("#canvas").bounding_box())


def test_a_layer_has_its_own_time_and_the_list_agrees_with_the_colours(page, visit):
    details = visit(page, separable)
    kernels = page.evaluate("JSON.parse(byId('model').textContent).kernels")
    # The product does seven times the arithmetic of the layer that shares its kernel.
    (kernel,) = (each for each in kernels if 2 in dict(each["owners"]))
    assert dict(kernel["owners"])[2] > 0.6 * kernel["seconds"]
    slowest = details.locator("li").first
    hottest = box(page, slowest.get_by_role("button").text_content())
    assert hottest.evaluate("box => box.style.getPropertyValue('--heat')") == "100%"
    expect(slowest).to_contain_text(hottest.locator(".time").text_content())


def test_the_texts_of_a_box_stay_in_it_and_apart(page, visit):
    visit(page, separable)
    layer = box(page, "depthwise_with_a_very_long_name")
    label, op, time, shape = (text.bounding_box() for text in layer.locator("text").all())
    assert all(is_inside(x, layer.locator("rect").bounding_box()) for x in (label, op, time, shape))
    assert op["x"] + op["width"] < time["x"] and time["y"] + time["height"] <= shape["y"] + 1
    expect(layer.locator("text").last).to_have_text("1\u00d7128\u00d7128\u00d7128")


def test_search_counts_its_matches_and_escape_puts_them_away(page, visit):
    details = visit(page, layers, "--no-profile")
    find(page, "MatMul")
    for key in ("Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("header")).to_contain_text("3 of 12")
    expect(page.locator("#matches [aria-current]")).to_have_text("layer2/product")
    page.keyboard.press("Escape")
    expect(page.locator("#matches")).to_be_hidden()
    expect(details.locator("h2")).to_have_text("layer2/product")
    page.keyboard.press("Tab")
    expect(details.get_by_role("button").first).to_be_focused()


def test_the_panel_starts_at_its_top_for_each_selection(page, visit):
    details = visit(page, loop, "--no-profile")
    page.set_viewport_size({"width": 1400, "height": 300})
    find(page, "AddN")
    details.get_by_role("button", name="wide6").click()
    assert page.locator("aside").evaluate("panel => panel.scrollTop") == 0


def test_back_and_forward_retrace_the_selection(page, visit):
    title = visit(page, layers, "--no-profile").locator("h2")
    find(page, "layer3/sum")
    page.locator("#details").get_by_role("button", name="layer2/tanh").click()
    for step, text in [("back", "layer3/sum"), ("back", "Summary"), ("forward", "layer3/sum")]:
        page.evaluate(f"history.{step}()")
        expect(title).to_have_text(text)


def test_a_double_click_opens_a_scope(page, visit):
    visit(page, layers, "--no-profile")
    box(page, "layer1").locator(".label").dblclick()
    expect(box(page, "layer1")).to_have_attribute("aria-expanded", "true")
