"""Set up a new site through the browser alone: calibrate, record, train, deploy, and recognise behind an occluder.

    python -m benchmarks.console.end_to_end [DIRECTORY]

It takes about five minutes. DIRECTORY receives the site, and screenshots of process state at desktop and phone widths.
A second run on the same directory skips the calibration and the recordings that it already holds.
"""

import csv
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
from playwright.sync_api import expect

from benchmarks.console.simulated_site import (
    GatedSimulation,
    SimulatedArray,
    find_free_http_address,
    launch_chromium,
    run_daemon,
)
from ninesight import Rig
from ninesight.common.frames import FrameSet
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.simulate.calibration_board import BoardRenderer, compute_misregistration_px, generate_board_poses
from ninesight.training.dataset_store import DatasetStore
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board

FPS, BOARD_FPS, HOLD_S, SQUARE_MM = 15, 4, 2.5, 27.5
FULL_RIG, SMALL_RIG = simulated_rig(resolution=(640, 480)), simulated_rig(resolution=(320, 240))
VIEWPORTS = {"phone": {"width": 390, "height": 844}, "desktop": {"width": 1280, "height": 800}}
TEST_GESTURES = ("circle", "wave", "circle", "swipe_left", "circle", "none", "circle", "circle")


class ConsoleDriver:
    def __init__(self, page, directory, pid):
        self.page, self.directory, self._start_s = page, directory, time.monotonic()
        self._daemon = psutil.Process(pid)

    def save_screenshots(self, name):
        daemon_mb, *children_mb = (
            process.memory_info().rss / 1e6 for process in (self._daemon, *self._daemon.children())
        )
        memory = f"daemon {daemon_mb:.0f} MB, children {sum(children_mb):.0f} MB"
        print(f"{time.monotonic() - self._start_s:4.0f} s  {name:20}{memory}", flush=True)
        for device, size in VIEWPORTS.items():
            self.page.set_viewport_size(size)
            self.page.evaluate("scrollTo(0, 0)")  # the header is sticky
            self.page.screenshot(path=self.directory / "screenshots" / f"{name}-{device}.png", full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"], "the page is too wide"

    def open_tab(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def wait_for_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def calibrate_rig(self, array):
        renderer = BoardRenderer(
            [*FULL_RIG.cameras, FULL_RIG.depth], Board.parse_spec(DEFAULT_BOARD_SPEC).with_square_size(SQUARE_MM)
        )

        def hold_poses(poses):
            for views in map(renderer.render_views, poses):
                frame_set = FrameSet(0, views[:9], np.zeros((480, 640), np.uint16), np.dstack([views[9]] * 3))
                yield from [frame_set] * round(BOARD_FPS * HOLD_S)

        array.play_stream(hold_poses([(np.eye(3), np.array([0, 0, 900.0]))]), BOARD_FPS)
        self.open_tab("Calibrate")
        self.page.get_by_label("Size", exact=True).fill("6")
        self.click_button("Start")
        self.wait_for_text("#toast", "Printers rescale")
        self.save_screenshots("calibrate-error")
        self.page.get_by_label("Across all squares").fill(str(9 * SQUARE_MM))
        self.click_button("Start")
        self.wait_for_text("#calibrate-grid", "overlap 100%")
        self.save_screenshots("calibrate-aim")
        self.page.click("#advance")
        array.play_stream(
            hold_poses(generate_board_poses(np.random.default_rng(7), 80, range_mm=(600, 1000))), BOARD_FPS
        )
        self.wait_for_text("#wizard-progress", "5 poses")
        self.save_screenshots("calibrate-poses")
        self.wait_for_text("#instruction", "Put the board down")
        wave_scene = Scene(subject=3, seed=1, gestures=("wave",) * 12, occluder="plant", fps=BOARD_FPS, margin_s=16)
        array.play_stream(Simulation(wave_scene, FULL_RIG), BOARD_FPS)
        self.wait_for_text("#wizard-progress", "100%")
        self.page.click("#advance")
        self.wait_for_text("#calibration", "Saved, and in use")
        self.save_screenshots("calibrate-result")
        error_px = compute_misregistration_px(Rig.load(self.directory / "rig.toml"), FULL_RIG)
        print(f"Misregistration: {error_px:.3f} px at 640x480")

    def record_gesture(self, array, gesture, seed):
        if any(annotation.label == gesture for annotation in DatasetStore(self.directory / "data").list_annotations()):
            return
        stream = GatedSimulation(Scene(subject=0, seed=seed, gestures=(gesture,) * 9, fps=FPS), SMALL_RIG)
        array.play_stream(stream, FPS)
        self.page.get_by_label("Gesture", exact=True).fill(gesture)
        self.page.get_by_label("Person").fill("Ana")
        self.click_button("Record")
        expect(self.page.locator("#recording")).to_be_visible()
        self.save_screenshots("teach-countdown")
        recording_phase = self.page.locator("#recorder[data-phase=recording]")
        while self.page.locator("#recording").is_visible():
            if recording_phase.count():
                stream.trigger_gesture()
                recording_phase.wait_for(state="detached")
            time.sleep(0.05)
        self.wait_for_text("#recording-note", "Kept 5 of 5")

    def train_and_deploy_model(self, gesture_count):
        self.click_button("Train")
        self.wait_for_text("#training", "Reading takes")
        self.save_screenshots("teach-training")
        expect(self.page.locator("#training .primary")).to_be_visible()
        self.wait_for_text("#models button.row >> nth=0", f"{gesture_count} gestures")
        self.save_screenshots("teach-trained")
        print("Held out:", self.page.locator(".accuracy strong").inner_text())
        if "in use" not in self.page.locator("#models button.row").first.inner_text():
            self.click_button("Deploy")
            self.wait_for_text("#toast", "Deployed")

    def measure_recognition(self, array, subject, seed):
        stream = GatedSimulation(
            Scene(subject=subject, seed=seed, gestures=TEST_GESTURES, occluder="plant", fps=FPS), SMALL_RIG
        )
        array.play_stream(stream, FPS)
        self.page.wait_for_timeout(4000)
        recognized = []
        for number, event in enumerate(stream.simulation.events):
            previous_count = self.page.locator("#events li").count()
            stream.trigger_gesture()
            self.page.wait_for_timeout(1900)
            self.page.screenshot(path=self.directory / "screenshots" / f"live-{subject}-{number}.png")
            self.page.wait_for_timeout(1000 * (event.end_s - event.start_s))
            labels = self.page.locator("#events li strong").all_inner_texts()
            recognized.append("+".join(labels[: len(labels) - previous_count]) or "none")
        correct_count = sum(label == event for label, event in zip(TEST_GESTURES, recognized, strict=True))
        performer = "An unseen person" if subject else "The training subject"
        print(f"{performer}, behind the plant: {correct_count} of {len(TEST_GESTURES)} correct")
        print(*(f"  {label} -> {event}" for label, event in zip(TEST_GESTURES, recognized, strict=True)), sep="\n")
        return stream

    def check_history_and_rollback(self):
        self.click_button("Wrong?")
        self.save_screenshots("relabel")
        self.click_button("Keep for training")
        self.wait_for_text("#events", "was no gesture")
        self.open_tab("History")
        self.wait_for_text("#log", "circle")
        self.save_screenshots("history")
        self.page.get_by_role("combobox", name="Label").select_option("circle")
        with self.page.expect_download() as download:
            self.page.click("#export")
        with Path(download.value.path()).open(encoding="utf-8-sig") as file:
            assert {row["label"] for row in csv.DictReader(file)} == {"circle"}
        self.open_tab("Teach")
        self.page.get_by_role("button", name="Roll back").click()
        self.wait_for_text("#models", "2 gesturesin use")
        self.save_screenshots("teach-rolled-back")


def run_benchmark(directory):
    listen, http, errors = f"tcp://{find_free_http_address()}", find_free_http_address(), []
    expect.set_options(timeout=300_000)
    site = {"site": "porch", "listen": listen, "http": http, "max_age_ms": 2000, "deadline_ms": 400}
    with launch_chromium() as browser, run_daemon(directory, **site) as host:
        page = browser.new_page(viewport=VIEWPORTS["desktop"], color_scheme="dark")
        page.on("pageerror", lambda error: (errors.append(error), print(error.stack)))
        driver = ConsoleDriver(page, directory, host.pid)
        page.goto(f"http://{http}")
        for tab in ("History", "Teach", "Calibrate", "Live"):
            driver.open_tab(tab)
            page.wait_for_timeout(500)
            driver.save_screenshots(f"empty-{tab.lower()}")
        with SimulatedArray(FULL_RIG.names, listen) as array:
            if not (directory / "rig.toml").exists():
                driver.calibrate_rig(array)
            driver.open_tab("Teach")
            if not (directory / "gestures.onnx").exists():
                driver.record_gesture(array, "wave", 1)
                driver.record_gesture(array, "swipe_left", 2)
                driver.train_and_deploy_model(2)
            driver.record_gesture(array, "circle", 3)
            driver.train_and_deploy_model(3)
            driver.open_tab("Live")
            driver.measure_recognition(array, 0, 11)
            stream = driver.measure_recognition(array, 5, 12)
            driver.save_screenshots("live")
            array.play_stream((replace(frame_set, views=[None, *frame_set.views[1:]]) for frame_set in stream), FPS)
            driver.wait_for_text("#banner", "r0c0")
            page.wait_for_timeout(1500)
            page.emulate_media(color_scheme="light")
            driver.save_screenshots("degraded-light")
            page.emulate_media(color_scheme="dark")
            driver.check_history_and_rollback()
            driver.open_tab("Live")
            host.terminate()
            driver.wait_for_text("#health", "disconnected")
            driver.save_screenshots("disconnected")
    assert not errors, errors


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as default_directory:
        site_directory = Path(sys.argv[1] if len(sys.argv) > 1 else default_directory).absolute()
        site_directory.mkdir(parents=True, exist_ok=True)
        run_benchmark(site_directory)
