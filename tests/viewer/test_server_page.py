import json
import re
import shutil

import pytest
from frontends.graphs import node, placeholder, write
from serve.models import support
from serve.models.support import HOST, SERVING, Server
from viewer.models import MARKUP

expect = pytest.importorskip("playwright.sync_api").expect

TOKEN = "open-sesame"
LIST = "**/opweave/models"


@pytest.fixture(scope="module")
def url(browser):
    with Server(SERVING, f"--token={TOKEN}") as server:
        yield f"http://{HOST}:{server.rest_port}/"


def sign_in(page, token=TOKEN):
    page.get_by_label("Bearer token").fill(token)
    page.keyboard.press("Enter")


@pytest.fixture
def dashboard(page, url):
    page.goto(url)
    sign_in(page)
    expect(page.get_by_role("treeitem", name="x", exact=True)).to_be_visible()
    return page


def send(page, body):
    page.get_by_label("Body").fill(body if isinstance(body, str) else json.dumps(body))
    page.get_by_role("button", name="Send").click()


def swipe(page, distance):
    page.locator("#row").scroll_into_view_if_needed()
    row, session = page.locator("#row").bounding_box(), page.context.new_cdp_session(page)
    x, y = row["x"] + row["width"] / 2, row["y"] + row["height"] / 2
    for kind, xs in (("touchStart", [x]), ("touchMove", [x + distance]), ("touchEnd", [])):
        points = [{"x": each, "y": y} for each in xs]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def test_it_asks_for_the_token_until_it_is_right(page, url):
    page.goto(url)
    sign_in(page, "wrong")
    expect(page.locator("#token-error")).to_have_text("The server refused that token.")
    expect(page.get_by_role("article")).to_have_count(0)
    sign_in(page)
    expect(page.get_by_role("article", name="default")).to_be_visible()
    expect(page.get_by_label("Bearer token")).to_be_hidden()


def test_a_card_refreshes_its_figures(dashboard):
    requests = dashboard.locator("dt:text-is('Requests') + dd")
    before = int(requests.inner_text())
    dashboard.get_by_role("button", name="Send").click()
    expect(dashboard.locator("#row")).to_have_text("[2.0]")
    expect(requests).to_have_text(str(before + 1))
    expect(dashboard.locator("dt:text-is('Latency p50') + dd")).to_contain_text("s")


def test_rows_are_stepped_by_button_key_and_swipe(dashboard):
    row = dashboard.locator("#row")
    send(dashboard, '{"instances": [[2], [4], [NaN]]}')
    expect(row).to_have_text("[3.0]")
    dashboard.get_by_label("Next row").click()
    expect(row).to_have_text("[4.0]")
    for _ in range(2):
        dashboard.keyboard.press("ArrowRight")
        expect(row).to_have_text("[NaN]")
    swipe(dashboard, 100)
    expect(dashboard.locator("#position")).to_have_text("Row 2 of 3")
    dashboard.get_by_label("Previous row").click()
    expect(row).to_have_text("[3.0]")
    swipe(dashboard, -100)
    expect(row).to_have_text("[4.0]")


def test_other_signatures_methods_and_bad_requests(dashboard):
    row = dashboard.locator("#row")
    send(dashboard, {"instances": [["one"]]})
    expect(dashboard.locator("#request-error")).to_contain_text("'x'")
    dashboard.locator("#signature").select_option("pair")
    expect(dashboard.get_by_role("treeitem", name="next", exact=True)).to_be_visible()
    send(dashboard, {"signature_name": "pair", "instances": [{"a": [1, 2], "b": 2**62}]})
    expect(row).to_contain_text(f'"next": {2**62 + 1}')
    send(dashboard, {"signature_name": "echo", "inputs": [MARKUP]})
    expect(row).to_contain_text(MARKUP)
    dashboard.locator("#method").select_option("regress")
    send(dashboard, {"signature_name": "regress", "examples": [{"x": 1.5}]})
    expect(row).to_have_text("1.5")


def test_loading_and_failure_of_the_list_and_the_graph(page, url):
    held = []
    page.route(LIST, lambda route: held.append(route))
    page.route("**/graph?*", lambda route: route.fulfill(status=500, json={"error": MARKUP}))
    with page.expect_request(LIST):
        page.goto(url)
    expect(page.locator("#cards-loading")).to_be_visible()
    held[0].abort()
    expect(page.locator("#server-error")).to_contain_text("The server does not answer.")
    expect(page.locator("#cards-loading")).to_be_hidden()
    page.unroute(LIST)
    sign_in(page)
    expect(page.locator("#graph-state")).to_contain_text(MARKUP)
    expect(page.locator("#server-error")).to_be_empty()
    page.unroute("**/graph?*")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("treeitem", name="x", exact=True)).to_be_visible()


def test_cards_of_models_that_load_or_have_failed(page, url):
    def model(name, state, error=""):
        version = {"version": 1, "state": state, "error": error, "labels": []}
        figures = {"requests": 0, "errors": 0, "latency_ms": dict.fromkeys(["p50", "p90", "p99"])}
        return {"name": name, "state": state, "versions": [version], "signatures": {}, **figures}

    models = [model("slow", "LOADING"), model(MARKUP, "END", "It is damaged.")]
    page.route(LIST, lambda route: route.fulfill(json={"models": models}))
    page.goto(url)
    expect(page.get_by_role("article", name="slow").locator(".overlay")).to_be_visible()
    expect(page.locator(".card.failed")).to_contain_text(MARKUP)
    expect(page.locator(".card.failed")).to_contain_text("Version 1: It is damaged.")
    expect(page.locator("#request")).to_be_hidden()
    models.pop()
    expect(page.get_by_role("article")).to_have_count(1)


def test_a_body_without_a_signature_gets_the_chosen_one_and_the_answer_says_so(dashboard):
    dashboard.locator("#signature").select_option("look_up")
    send(dashboard, {"instances": [2]})
    expect(dashboard.locator("#row")).to_have_text("30.0")
    expect(dashboard.locator("#source")).to_have_text("default, version 1, signature look_up")
    send(dashboard, {"signature_name": "centre", "instances": [2]})
    expect(dashboard.locator("#source")).to_contain_text("centre, which the body names")


def test_columns_of_inputs_give_rows(dashboard):
    send(dashboard, {"inputs": [[0], [2], [4], [6], [8]]})
    expect(dashboard.locator("#position")).to_have_text("Row 1 of 5")
    send(dashboard, {"signature_name": "pair", "inputs": {"a": [[1, 2], [3, 4]], "b": [5, 6]}})
    expect(dashboard.locator("#position")).to_have_text("Row 1 of 2")
    expect(dashboard.locator("#row")).to_contain_text('"next": 6')


def test_a_long_row_is_cut_between_numbers(dashboard):
    send(dashboard, {"instances": [[12345] * 4000]})
    expect(dashboard.locator("#row")).to_have_text(re.compile(r" 6174\.5, … \([\d,]+ more"))


def test_errors_come_into_view_and_the_notice_goes_when_the_server_is_back(dashboard):
    dashboard.set_viewport_size({"width": 1400, "height": 300})
    dashboard.route("**/*", lambda route: route.abort())
    send(dashboard, {"instances": [[1]]})
    for notice in ("#request-error", "#server-error"):
        expect(dashboard.locator(notice)).to_contain_text("does not answer")
        expect(dashboard.locator(notice)).to_be_in_viewport(ratio=1)
    dashboard.unroute("**/*")
    for notice in ("#request-error", "#server-error"):
        expect(dashboard.locator(notice)).to_be_empty()


def test_a_card_s_text_stays_selected_while_its_figures_change(dashboard, url):
    dashboard.locator("dt:text-is('Serving') + dd").select_text()
    requests = dashboard.locator("dt:text-is('Requests') + dd")
    before = requests.inner_text()
    dashboard.request.post(
        f"{url}v1/models/default:predict", data="{}", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    expect(requests).not_to_have_text(before)
    assert dashboard.evaluate("getSelection().toString()") == "version 1"


def graph(folder, name, op):
    folder.mkdir(parents=True)
    write(folder, placeholder(name, shape=[-1]), node("y", op, name))


def test_the_life_of_a_server(page, tmp_path):
    """Versions come and go, and then another model is served on the same port."""
    (tmp_path / "a").mkdir()
    graph(tmp_path / "b" / "1", "other", "Abs")
    listed = " ".join(f"config {{ name: '{name}' base_path: '{name}' }}" for name in "ab")
    (tmp_path / "models").write_text(f"model_config_list {{ {listed} }}")
    card, body = page.get_by_role("article", name="a", exact=True), page.get_by_label("Body")
    flags = "--file_system_poll_wait_seconds=0.1", "--backend=numpy"
    with Server(f"--model_config_file={tmp_path / 'models'}", *flags) as server:
        page.goto(f"http://{HOST}:{server.rest_port}/")
        expect(card).to_contain_text("Waiting for a numbered version folder")
        graph(tmp_path / "a" / "2", "first", "NoSuchOp")
        expect(card).to_contain_text("Version 2: ")
        shutil.rmtree(tmp_path / "a" / "2")
        graph(tmp_path / "a" / "1", "first", "Neg")
        expect(card).to_contain_text("version 1")
        expect(card.locator(".error")).to_have_count(0)

        body.fill("typed")
        card.get_by_role("button").click()
        expect(page.get_by_role("treeitem", name="first:0", exact=True)).to_be_visible()
        page.locator("#method").select_option("regress")
        expect(body).to_have_value("typed")
        page.locator("#method").select_option("predict")
        page.get_by_role("button", name="Reset to an example").click()
        expect(body).to_have_value(re.compile("first"))
    again = Server(tmp_path / "b", "--model_name=a", f"--rest_api_port={server.rest_port}", *flags)
    again.rest_port = server.rest_port
    with again:
        expect(page.get_by_role("treeitem", name="other:0", exact=True)).to_be_visible()
        expect(body).to_have_value(re.compile("other"))


def test_over_tls_and_behind_a_proxy_with_a_prefix(browser, tmp_path):
    certificate, key = support.certificate(tmp_path)
    graph(tmp_path / "1", "x", "Neg")
    with (
        Server(
            tmp_path, f"--tls_cert={certificate}", f"--tls_key={key}", "--backend=numpy"
        ) as server,
        support.proxy("/team/models", server.rest_port, certificate) as port,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        page, proxied = context.new_page(), f"http://{HOST}:{port}/team/models"
        for address in (f"https://{HOST}:{server.rest_port}/", f"{proxied}/", proxied):
            page.goto(address)
            expect(page.get_by_role("treeitem", name="x:0", exact=True)).to_be_visible()
            send(page, {"instances": [2]})
            expect(page.locator("#row")).to_have_text("-2.0")
            expect(page.locator("#source")).to_contain_text("version 1")
