"""The chat page, in headless Chromium."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import pytest
from playwright.sync_api import expect, sync_playwright

from llamaranth import load_model, open_device
from llamaranth.server.choices import ChoiceRunner
from llamaranth.settings import Settings
from tests.llamaranth.chat_model import chat_model
from tests.llamaranth.server.servers import KEY, serve_command, serve_thread, wait_until

# They only keep a failure from hanging.
PATIENCE_MS = 120_000
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def browsing(url, *, width=900):
    """The page at the server of `url`. It may ask no other, and must raise no error."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on PATH")
    home, requests, errors = url.removesuffix("v1"), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 640})
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.goto(home)
        yield page
        browser.close()
    assert [each for each in requests if not each.startswith(home)] == errors == []


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(chat_model(tmp_path_factory.mktemp("page"), context=96))


def start(page, text):
    """By keyboard alone."""
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def say(page, text):
    start(page, text)
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def turns(page):
    return page.locator("#log .text").all_text_contents()


def reply_to(model, *texts, max_tokens=6):
    roles = ("user", "assistant") * len(texts)
    ids = model.tokenizer.chat_ids(
        [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
    )
    return open_device(model, "reference").generate(ids, max_tokens=max_tokens).finish().text


def test_two_turns_on_a_phone_are_kept_through_a_reload(model):
    with serve_thread(model, api_key=None) as server, browsing(server.url, width=320) as page:
        expect(page.locator("#device")).to_contain_text("the integer reference")
        wanted = ["Hello", reply_to(model, "Hello"), "w" * 40]
        wanted.append(reply_to(model, *wanted))
        for text in wanted[::2]:
            say(page, text)
        assert turns(page) == wanted
        widths = "[document.body, log].map(each => each.scrollWidth - each.clientWidth)"
        assert page.evaluate(widths) == [0, 0]
        expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
        page.reload()
        assert turns(page) == wanted
        page.get_by_role("button", name="New chat").press("Enter")
        assert turns(page) == []


def test_a_reply_streams_and_escape_stops_it_and_frees_the_device(model, monkeypatch):
    deltas, cancel, cancelled = ChoiceRunner.deltas, ChoiceRunner.cancel, Event()

    def stalling(runner):
        for count, delta in enumerate(deltas(runner)):
            if count == 3:
                cancelled.wait(PATIENCE_MS / 1000)
            yield delta

    monkeypatch.setattr(ChoiceRunner, "deltas", stalling)
    monkeypatch.setattr(ChoiceRunner, "cancel", lambda runner: (cancel(runner), cancelled.set()))
    with serve_thread(model, api_key=None) as server, browsing(server.url) as page:
        start(page, "Hello")
        opening = reply_to(model, "Hello", max_tokens=3)
        expect(page.locator(".assistant .text")).to_have_text(opening)
        expect(page.get_by_role("button", name="Stop")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.locator(".note")).to_have_text("Stopped.")
        wait_until(lambda: cancelled.is_set() and not server.worker.jobs)
        say(page, "Go on")
        assert turns(page) == [
            "Hello",
            opening,
            "Go on",
            reply_to(model, "Hello", opening, "Go on"),
        ]


def test_a_wrong_key_is_named_and_loses_no_message(model):
    with serve_thread(model) as server, browsing(server.url) as page:
        key, box, alert = (
            page.get_by_label("API key"),
            page.get_by_label("Message"),
            page.get_by_role("alert"),
        )
        expect(key).to_be_focused()
        box.fill("Hello")
        for wrong in ("wrong", "pässword"):
            key.fill(wrong)
            box.press("Enter")
            expect(key).to_be_focused()
            expect(alert).to_contain_text("API key is missing or wrong")
            expect(box).to_have_value("Hello")
            assert turns(page) == []
        key.fill(KEY)
        box.focus()
        say(page, "")
        assert turns(page) == ["Hello", reply_to(model, "Hello")]
        expect(alert).to_be_hidden()


def test_a_full_context_is_explained_and_a_new_chat_goes_on(model):
    defaults = Settings(max_tokens=500, ignore_eos=True)
    with (
        serve_thread(model, api_key=None, defaults=defaults) as server,
        browsing(server.url) as page,
    ):
        say(page, "Hello")
        expect(page.locator(".note")).to_contain_text("The context is full")
        say(page, "And then?")
        expect(page.get_by_role("alert")).to_contain_text("does not fit the context")
        assert len(turns(page)) == 2
        page.get_by_role("button", name="New chat").press("Enter")
        say(page, "")
        assert turns(page)[0] == "And then?" and turns(page)[1]


def test_markup_in_a_reply_stays_text(model, monkeypatch):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>&amp;"
    deltas = ChoiceRunner.deltas

    def with_markup(runner):
        first, *_, last = deltas(runner)
        return iter([replace(first, text=markup), last])

    monkeypatch.setattr(ChoiceRunner, "deltas", with_markup)
    with serve_thread(model, api_key=None) as server, browsing(server.url) as page:
        say(page, "<b>Hi</b>")
        for _ in range(2):
            assert turns(page) == ["<b>Hi</b>", markup]
            assert page.locator("#log .text *").count() == 0
            assert page.evaluate("window.ran") is None
            page.reload()


def test_a_board_shows_its_own_figures_and_a_model_with_no_template_continues_a_text(cli):
    flags = ("--board", "ulx3s-85f-onchip", "--max-tokens", 5)
    run = cli("run", *flags, "--prompt", "Once upon", "--json")
    cycles = [step["cycles"] for step in run["steps"][-4:]]
    with serve_command(*flags) as server, browsing(server.url) as page:
        expect(page.locator("#device")).to_contain_text("simulated ulx3s-85f-onchip at 85 MHz")
        say(page, "Once upon")
        assert turns(page) == ["Once upon", run["text"]]
        names, values = (
            page.locator(f"#figures {tag}").all_text_contents() for tag in ("dt", "dd")
        )
    figures = {
        name: float(value.replace(",", "").rstrip("%"))
        for name, value in zip(names, values, strict=True)
    }
    assert figures["Cycles a token"] == pytest.approx(sum(cycles) / 4, abs=0.5)
    assert figures["Tokens/s at 85 MHz"] == pytest.approx(85e6 * 4 / sum(cycles), abs=0.05)
    assert figures["Tokens a pass"] == 1 and 50 < figures["Bus use"] < 100
