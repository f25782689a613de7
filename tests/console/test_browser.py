"""Short checks in Chromium. benchmarks/console/end_to_end.py sets up a whole site."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from ninesight.common.events import Fault, FaultKind, Health
from ninesight.daemon.settings import Site
from ninesight.recognition.pipeline import Pipeline
from ninesight.simulate.calibration_board import generate_board_poses, simulate_observations
from ninesight.takes import Annotation
from ninesight.training.dataset_store import DatasetStore
from tests.console.harness import BOARD, TRUE_RIG
from tests.daemon.harness import GESTURE_IMAGE
from tests.loopback import TEXTURE, wait_until

MARKUP_LABEL = "<img/src=x><b>bow</b>"
PHONE_VIEWPORT = {"width": 360, "height": 740}
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, site):
    """A phone-sized page. The test fails on a script error, or on a request to another address."""
    with browser.new_page(
        viewport=PHONE_VIEWPORT, locale="en-US", timezone_id="UTC", base_url=f"http://{site.http}"
    ) as page:
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith((f"http://{site.http}/", "data:")) and not url.endswith("/x") for url in urls)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def write_gestures(site, times):
    gesture = {"event": "gesture", "label": "wave", "score": 0.9, "depth_mm": 2000, "cameras": 3}
    (site.directory / "data").mkdir()
    lines = [json.dumps(gesture | {"time": time, "id": time}) + "\n" for time in times]
    (site.directory / "data" / "events.1.jsonl").write_text("".join(lines))


def submit_token(page, site):
    page.get_by_label("Token").fill((site.directory / "data" / "console.token").read_text().strip())
    click_button(page, "Log in")


def test_login_live_view_relabelling_and_disconnection(site, page):
    (site.directory / "gestures.onnx").write_text(f"labels {MARKUP_LABEL} none")
    store = DatasetStore(site.directory / "data")
    store.add_annotation(Annotation(store.directory / "gone.mcap", "push", MARKUP_LABEL))
    site.start_console('http_names = ["porch.example"]')
    site.start_nodes()
    page.goto("/")
    submit_token(page, site)
    expect(page.locator("#live-grid img:visible")).to_have_count(3)
    expect(page.locator("#live-pair img:visible")).to_have_count(2)
    page.locator("#focus-depth").fill("0")
    expect(page.locator("#live-pair")).to_contain_text("0.54 m")

    site.perform_gesture()
    expect(page.locator("#events strong").first).to_have_text(MARKUP_LABEL)
    click_button(page, "Wrong?")
    click_button(page, "Keep for training")
    for tab, selector, text in [
        ("Teach", "#takes", "1 take"),
        ("Calibrate", "#calibration", "Magnification379.2 at 2275 mm"),
        ("History", "#log", MARKUP_LABEL),
    ]:
        open_tab(page, tab)
        expect(page.locator(selector)).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    open_tab(page, "Teach")
    page.locator("#takes summary").first.click()
    page.locator(".take").first.scroll_into_view_if_needed()
    expect(page.locator(".take").first).to_contain_text(f"No movement, or no file{MARKUP_LABEL}")
    page.on("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete gone.mcap")
    expect(page.locator("#takes")).not_to_contain_text("push")
    click_button(page, "Log out")
    expect(page.locator("#health")).to_have_text("locked")
    submit_token(page, site)
    page.locator("#takes").scroll_into_view_if_needed()
    site.daemon.stopping.set()
    expect(page.locator("#health")).to_have_text("disconnected")
    expect(page.get_by_text("does not respond").first).to_be_in_viewport()


def test_live_page_shows_logged_events_and_recording_and_keeps_focus(site, page):
    write_gestures(site, [f"2020-03-01T12:{minute:02}:00+00:00" for minute in range(60)])
    site.start_console(recording_path=site.directory / "session.mcap")
    site.start_nodes()
    page.goto("/")
    expect(page.locator("#banner")).to_contain_text("session.mcap")
    expect(page.locator("#events li")).to_have_count(50)
    expect(page.locator("#events li").first).to_contain_text("Mar 1, 2020 12:59:00")
    buttons = page.locator("#events button")
    expect(buttons).to_have_count(0)  # the features of logged events are gone
    site.perform_gesture()
    buttons.focus()
    site.perform_gesture()
    expect(buttons.nth(1)).to_be_focused()
    expect(page.locator("#events li")).to_have_count(50)


def test_history_applies_the_period_as_typed_and_follows_the_log(site, page):
    write_gestures(site, ["2020-02-29T23:59:59+00:00", "2020-03-01T00:00:00+00:00", "2020-03-01T23:59:30+00:00"])
    site.start_console()
    site.start_nodes()
    page.goto("/#history")
    rows = page.locator("#log tbody tr")
    page.get_by_label("Period").select_option("between")
    page.get_by_label("From", exact=True).fill("2020-03-01")
    page.get_by_label("To", exact=True).fill("2020-02-01")
    expect(page.locator("#log")).to_contain_text("“To” is before “From”")
    page.get_by_label("To", exact=True).fill("2020-03-01")
    page.get_by_label("End time").fill("23:59")
    page.reload()
    expect(rows).to_contain_text(["Mar 1, 2020 23:59:30", "Mar 1, 2020 00:00:00"])
    expect(rows).to_have_count(2)
    assert site.client.get(page.locator("#export").get_attribute("href")).text.count("wave") == 2

    page.get_by_label("Period").select_option("1")
    page.get_by_label("Show").select_option("health")
    site.wait_for_state("ok")
    for reason in ("first fault", "second fault"):  # logged without a change of the live state
        health = Health((Fault(FaultKind.CAMERA, reason),))
        site.daemon.submit_call(partial(site.daemon.dispatcher.dispatch_health, health))
        expect(page.locator("#log")).to_contain_text(reason)


def stall_api(page):
    """Leave every API request unanswered, as a stopped daemon process does."""
    page.route("**/api/**", lambda route: None)


def open_calibration_form(page):
    page.goto("/#calibrate")
    expect(page.get_by_label("Columns")).to_have_value("3")
    page.get_by_label("Columns").fill("2")
    page.get_by_label("Size", exact=True).fill("6")
    page.get_by_label("Across all squares").fill("252")


def save_poses(site, count):
    poses = generate_board_poses(np.random.default_rng(0), count, range_mm=(520, 700))
    observations = simulate_observations(np.random.default_rng(0), TRUE_RIG.cameras, BOARD, poses)
    (site.directory / "rig.progress.json").write_text(observations.to_json())


def test_image_without_a_current_frame_is_removed(site, page, monkeypatch):
    monkeypatch.setattr("ninesight.recognition.pipeline.Pipeline", Pipeline)
    (site.directory / "gestures.onnx").unlink()
    site.start_console()
    site.start_nodes()
    page.goto("/")
    see_through, reference = (page.locator(f"#live-pair [alt={name!r}]") for name in ("See-through", "Centre camera"))
    expect(see_through).to_be_visible()
    site.images |= {"r0c0": None, "r0c2": None}  # one camera is below min_cameras
    expect(see_through).to_be_hidden()
    page.reload()
    expect(reference).to_be_visible()
    assert see_through.is_hidden()
    stall_api(page)
    expect(page.locator("main img:visible")).to_have_count(0)


def test_enlarged_view_is_a_named_dialog_that_shows_the_state(site, page):
    site.start_console('http_names = ["porch.example"]')
    site.start_nodes()
    page.goto("/#teach")
    submit_token(page, site)
    open_tab(page, "Live")
    click_button(page, "Enlarge r0c0")
    dialog = page.get_by_role("dialog", name="r0c0")
    expect(dialog.get_by_role("img")).to_be_visible()
    site.images["r0c0"] = None
    expect(dialog.get_by_role("img")).to_be_hidden()
    expect(dialog.get_by_role("status")).to_contain_text("r0c0 ")
    click_button(page, "Close")
    expect(dialog).to_be_hidden()

    click_button(page, "Enlarge r0c1")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    open_tab(page, "Live")
    click_button(page, "Enlarge r0c1")
    page.context.clear_cookies()
    expect(page.get_by_role("dialog")).to_be_hidden()

    submit_token(page, site)
    click_button(page, "Enlarge See-through")
    dialog = page.get_by_role("dialog", name="See-through")
    expect(dialog.get_by_role("img")).to_be_visible()
    stall_api(page)
    expect(dialog.get_by_role("img")).to_be_hidden()
    expect(dialog.get_by_role("status")).to_contain_text("does not respond")


def test_poses_captured_after_a_restart_survive_stop_and_resume(site, page):
    save_poses(site, 13)
    site.start_console()
    site.start_board_nodes()
    open_calibration_form(page)
    page.get_by_label("Forget the saved poses").check()
    click_button(page, "Start")
    site.wait_for_wizard(step="aim")
    assert not (site.directory / "rig.progress.json").exists()
    site.advance_wizard("aim")
    expect(page.locator("#wizard-progress")).to_contain_text("1 pose")
    click_button(page, "Stop")
    click_button(page, "Resume")
    expect(page.locator("#wizard-notes")).to_contain_text("Resumed with 1 pose")


def test_invalid_calibration_settings_are_refused_at_start_by_field_name(site, page):
    site.start_console()
    open_calibration_form(page)
    page.get_by_text("More options").click()
    page.get_by_label("Nearest hand").fill("1")
    page.get_by_label("Farthest hand").fill("3")
    click_button(page, "Start")
    expect(page.locator("#toast")).to_contain_text(re.compile("Working distance.*millimetres"))
    page.get_by_label("Across all squares").fill("25")
    click_button(page, "Start")
    expect(page.locator("#toast")).to_contain_text("“Across all squares of the board's long side")
    assert site.get_state("calibration")["wizard"] is None


def test_reloaded_form_shows_saved_settings_and_never_discards_poses_silently(site, page):
    save_poses(site, 13)
    site.start_console()
    site.start_board_nodes()
    open_calibration_form(page)
    click_button(page, "Resume")
    expect(page.locator("#wizard-notes")).to_contain_text("Resumed with 13 poses")
    page.reload()
    click_button(page, "Stop")
    expect(page.locator("#setup")).to_contain_text(re.compile(r"\d+ poses are saved"))
    for label, value in [("Columns", "2"), ("Size", "6"), ("Across all squares", "252")]:
        expect(page.get_by_label(re.compile(f"^{label}"))).to_have_value(value)

    page.get_by_label("Across all squares").fill("378")  # the A3 print
    click_button(page, "Resume")
    expect(page.locator("#toast")).to_contain_text("Forget the saved poses")
    page.get_by_label("Across all squares").fill("251.5")  # the same print, measured again
    click_button(page, "Resume")
    expect(page.locator("#wizard-notes")).to_contain_text(re.compile("Resumed with 1[34] poses"))


def test_drawn_zone_rejects_a_gesture_which_then_becomes_an_example(site, page):
    site.start_console()
    site.start_nodes()
    page.goto("/#zones")
    expect(page.locator(".rig-marker")).to_be_visible()
    box = page.locator("#zone-map").bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 0.6 * box["height"])
    page.mouse.up()
    page.get_by_label("Name", exact=True).fill("gate")
    page.get_by_label("wave").check()
    click_button(page, "Save")
    expect(page.locator("#zone-list")).to_contain_text("waveonly in gate")
    zone = Site.load(site.config_path).zones["gate"]
    assert [*zone.x_mm, *zone.z_mm] == pytest.approx([294, 1178, 1472, 2944], abs=25)  # the map is 2944 by 3680 mm

    def show_gesture():
        site.show_image(GESTURE_IMAGE)
        site.show_image(TEXTURE)

    wait_until(lambda: site.daemon.dispatcher.recent_movements, show_gesture)  # at x = 0
    assert not site.output.list_records("gesture")
    open_tab(page, "Live")
    expect(page.locator("#movements")).to_contain_text("outside its zones")
    click_button(page, "It was wave")
    open_tab(page, "History")
    page.get_by_label("Show").select_option("movement")
    expect(page.locator("#log")).to_contain_text(re.compile("outside its zones.*was wave"))
    expect(page.get_by_role("button", name="It was wave")).to_be_hidden()
    assert [row.label for row in DatasetStore(site.directory / "data").list_annotations()] == ["wave"]

    open_tab(page, "Zones")
    page.get_by_role("button", name="gate").click()
    page.get_by_label("Left, mm").fill("-500")
    click_button(page, "Save")
    expect(page.locator("#zone-list")).to_contain_text("x -500")
    assert site.perform_gesture()["zones"] == ["gate"]


def test_history_plays_the_clip_of_a_gesture(site, page):
    site.start_console("[clips]\nmax_mb = 50\nmargin_s = 0.3")
    site.start_nodes()
    page.goto("/#history")
    site.perform_gesture()
    click_button(page, "Play")
    dialog = page.get_by_role("dialog", name="wave")
    expect(dialog.get_by_role("img")).to_have_js_property("naturalWidth", 160, timeout=120_000)
    expect(dialog.locator("output")).not_to_have_text("0.00 s")
    dialog.get_by_label("Frame").fill("0")
    expect(dialog.get_by_label("Play")).not_to_be_checked()
    expect(dialog.locator("output")).to_have_text("0.00 s")
    assert "no clip" in site.client.get(f"/api/events/{'0' * 32}/clip").json()["error"]
