"""The daemon's test harness, with a client of its console and a simulated calibration board."""

from contextlib import suppress
from functools import cache

import httpx
import numpy as np

from ninesight.simulate.calibration_board import BoardRenderer, generate_board_poses, generate_true_rig
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from tests.daemon.harness import SiteHarness
from tests.loopback import wait_until

BOARD = Board.parse_spec(DEFAULT_BOARD_SPEC)
TRUE_RIG = generate_true_rig(np.random.default_rng(4), (480, 360), (1, 2))
CALIBRATION_SETTINGS = {"rows": 1, "cols": 2, "focal_mm": 6, "long_side_mm": 252}


@cache
def render_board_views():
    renderer = BoardRenderer(TRUE_RIG.cameras, BOARD)
    poses = generate_board_poses(np.random.default_rng(0), 6, range_mm=(520, 700))
    return [renderer.render_views(poses[index]) for index in (4, 0, 1, 2, 3, 5)]


class ConsoleHarness(SiteHarness):
    def start_console(self, extra_settings="", recording_path=None):
        """Start the daemon, and return an HTTP client once its server responds."""
        self.write_settings(extra_settings, http=True)
        self.stack.enter_context(self.run_daemon(recording_path))
        self.client = self.stack.enter_context(
            httpx.Client(base_url=f"http://{self.http}", timeout=60, trust_env=False)
        )

        def request_health():
            with suppress(httpx.TransportError):
                return self.client.get("/healthz")

        wait_until(request_health)
        return self.client

    def get_state(self, field):
        return self.client.get("/api/state").json()[field]

    def show_board(self, pose_index):
        self.images |= dict(zip(TRUE_RIG.names, render_board_views()[pose_index], strict=True))

    def start_board_nodes(self):
        self.show_board(0)
        self.start_nodes(TRUE_RIG.names)

    def wait_for_wizard(self, **expected):
        def get_matching_wizard():
            calibration = self.get_state("calibration")
            assert not calibration["error"]
            wizard = calibration["wizard"]
            return wizard and expected.items() <= wizard.items() and wizard

        return wait_until(get_matching_wizard, timeout_s=120)

    def advance_wizard(self, step):
        self.wait_for_wizard(step=step)
        self.client.post("/api/calibration/advance", json={"step": step}).raise_for_status()
