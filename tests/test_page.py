"""The page in real Chromium, whose microphone is a WAV file. Screenshots are left in each test's folder."""

import base64
import dataclasses
import re
import shutil

import numpy as np
import pytest
import soundfile
from conftest import require
from playwright.sync_api import expect, sync_playwright
from samples import DEMO, model_named, plant
from serving import MARKUP, sensor, serving

from streamrk import Model
from streamrk.frontend.scaling import Scale
from streamrk.serve.guard import Access

expect.set_options(timeout=60_000)

DROP = """([name, data]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(data), (byte) => byte.charCodeAt())], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
WATCH_MOUTH = """() => {
    const opening = document.getElementById("opening");
    window.gaps = [];
    new MutationObserver(() => gaps.push(opening.getBBox().height)).observe(opening, { attributes: true });
}"""
TEAL_PIXELS = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 === 0 && data[at + 1] - red > 60).length;
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require(shutil.which("chromium"), "needs chromium")
    microphone = tmp_path_factory.mktemp("microphone") / "demo.wav"
    soundfile.write(microphone, *soundfile.read(DEMO))
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
        "--autoplay-policy=no-user-gesture-required",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, tmp_path):
    page, faults, hosts = browser.new_page(viewport={"width": 1100, "height": 780}), [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].split(":")[0]))
    yield page
    page.screenshot(path=tmp_path / "page.png")
    assert page.locator("img").count() == 1  # the logo: no markup from a name came alive
    page.close()
    assert faults == [] and hosts == {"127.0.0.1"}


def drop(page, name, data):
    expect(page.locator("#choose")).to_be_visible()
    page.evaluate(DROP, [name, base64.b64encode(data).decode()])


def test_the_microphone_scrolls_phones_and_moves_the_mouth(page, tmp_path):
    with serving(model_named("phones-en"), "phones-en") as server:
        page.goto(server.url)
        page.evaluate(WATCH_MOUTH)
        page.click("text=Use the microphone")
        expect(page.locator("#transcript")).to_contain_text(re.compile(r"\boy\b( \w+){8}"))
        page.screenshot(path=tmp_path / "listening.png")
        assert page.locator("#timeline").evaluate(TEAL_PIXELS) > 2000
        gaps = page.evaluate("gaps")
        assert min(gaps) < 5 and max(gaps) > 30
        page.click("#stop")
        expect(page.locator("#status")).to_contain_text("Labelled")
        page.click("text=Use the microphone")
        expect(page.locator("#stop")).to_be_visible()
    expect(page.locator("#status")).to_have_text("Disconnected: the server is stopping.")
    expect(page.locator("#listen")).to_be_visible()


def test_a_dropped_recording_is_labelled_and_labels_stay_text(page, tmp_path):
    phones = model_named("phones-en")
    model = dataclasses.replace(phones, labels=tuple(label + MARKUP for label in phones.labels))
    audio, rate = soundfile.read(DEMO, frames=24_000)
    soundfile.write(tmp_path / "short.flac", audio, rate)
    with serving(model, MARKUP) as server:
        page.goto(server.url)
        drop(page, MARKUP, b"not audio")
        expect(page.locator("#status")).to_have_text(f"{MARKUP} is not audio that this browser can read.")
        drop(page, "short.flac", (tmp_path / "short.flac").read_bytes())
        expect(page.locator("#status")).to_contain_text("Labelled")
    best = phones.predict(audio).argmax(axis=1)
    clearest = {model.labels[label] for label in best if np.sum(best == label) >= 10}
    transcript = page.inner_text("#transcript")
    assert len(clearest) >= 3 and all(label in transcript for label in clearest)
    expect(page.locator("#mouth")).to_be_hidden()  # these labels are not phones


def test_a_dropped_table_is_plotted_with_intervals(page):
    (x, y), model = plant(240, seed=1), sensor(MARKUP)
    x[100:104] += 1
    lines = [
        f"{MARKUP if t >= 160 else 'north'};{x[t, 0]};{x[t, 1]};{y[t]}".replace(".", ",") for t in range(240)
    ]
    text = "\n".join(["Shift report", f"Unit;Flow;Heat;{MARKUP}", *lines])
    with serving(model, access=Access("a-secret-for-the-tests")) as server:
        page.goto(server.url)
        page.fill("#token", "a-secret-for-the-tests")
        page.click("text=Connect")
        drop(page, "wrong.csv", f"{MARKUP},b\n1,2\n".encode())
        expect(page.locator("#status")).to_contain_text(f"no column 'flow'; its columns are '{MARKUP}'")
        page.set_input_files("#file", {"name": "log.csv", "mimeType": "text/csv", "buffer": text.encode()})
        expect(page.locator("h2")).to_have_text([MARKUP, "novelty"])
    _, low, high, _ = model.predict(x[:160]).T
    inside = np.mean((low <= y[:160]) & (y[:160] <= high))
    expect(page.locator(".heading").first).to_contain_text(f"{inside:.1%} inside the interval")
    expect(page.locator("#group option")).to_have_text(["north", MARKUP])
    canvas, readout = page.locator("#plots canvas").first, page.locator(".readout").first
    assert canvas.evaluate(TEAL_PIXELS) > 2000
    canvas.hover(position={"x": 1, "y": 50})
    expect(readout).to_contain_text(f"row 1: {model.predict(x[:1])[0, 0]:.5g} (")
    canvas.drag_to(canvas, source_position={"x": 500, "y": 50}, target_position={"x": 900, "y": 50})
    canvas.hover(position={"x": 1, "y": 50})
    expect(readout).to_contain_text(re.compile(r"row 7\d:"))
    page.select_option("#group", index=1)
    canvas.hover(position={"x": 2, "y": 50})
    expect(readout).to_contain_text("row 161:")


def test_a_classifier_is_plotted_and_a_link_can_carry_the_token(page):
    names = {"labels": (MARKUP, "=1+1", "__proto__"), "inputs": (f"a{MARKUP}", "@b")}
    model, (x, _) = dataclasses.replace(model_named("lssvm-budgeted-delayed"), **names), plant(80)
    labels = np.array(model.labels)[model.predict(x).argmax(axis=1)]
    labels[:20] = "unheard of"
    lines = [f"{a},{b},{label}" for (a, b), label in zip(x, labels, strict=True)]
    with serving(model, access=Access("a-secret-for-the-tests")) as server:
        page.emulate_media(color_scheme="dark")
        page.goto(f"{server.url}/#token=a-secret-for-the-tests")
        drop(page, "log.csv", "\n".join([",".join(model.inputs + model.targets), *lines]).encode())
        expect(page.locator(".heading").first).to_contain_text("75.0% right")
    assert "token" not in page.url
    expect(page.locator("#facts")).to_contain_text(f"a{MARKUP}, @b")
    page.locator("#plots canvas").first.hover(position={"x": 950, "y": 50})
    expect(page.locator(".readout").first).to_contain_text(re.compile(r"measured (<img src|=1\+1|__proto__)"))


def test_a_forecast_is_scored_against_the_row_that_it_is_about(page):
    # It adds 3 to a level that rises by 1 a row, and that jumps over a gap in time.
    ahead = Scale(np.array([-3.0]), np.ones(1))
    model = Model((ahead,), ("=1+1",), ("=1+1",), period=1.0, horizon=3)
    lines = [f"{t},{t}" for t in [*range(50), *range(1000, 1050)]]
    with serving(model) as server:
        page.goto(server.url)
        drop(page, "log.csv", "\n".join(["time,=1+1", *lines]).encode())
        expect(page.locator("h2")).to_have_text(["=1+1, 3 rows ahead"])
    expect(page.locator(".heading .note").last).to_have_text("RMSE 0")
    page.locator("#plots canvas").hover(position={"x": 1, "y": 50})
    expect(page.locator(".readout")).to_have_text("0: 3, measured 3")
