"""The wizard in a real terminal (tmux), from its first question to a saved rig, against ten real node processes.

    python -m benchmarks.calibration.terminal_wizard [DIRECTORY]

The nodes play rendered images of a simulated rig whose cameras have arbitrary names, one of them upside down: first
the board, then someone waving behind a plant. The wizard is interrupted once, and must resume. It prints each screen.
"""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ninesight import Rig
from ninesight.common.frames import FrameSet
from ninesight.simulate import Scene, Simulation
from ninesight.simulate.calibration_board import (
    BoardRenderer,
    compute_misregistration_px,
    generate_board_poses,
    generate_true_rig,
)
from ninesight.takes import write_take
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board

FPS, HOLD_S, SQUARE_MM = 4, 2.5, 27.5  # the printer shrank the board


def render_takes(directory):
    rng = np.random.default_rng(7)
    truth = generate_true_rig(rng, (640, 480), upside_down=[2])
    names = [f"pi-{letter}" for letter in "gcaihbfde"]
    truth = truth.model_copy(
        update={
            "camera": [
                camera.model_copy(update={"name": name}) for camera, name in zip(truth.camera, names, strict=True)
            ]
        }
    )
    if not (directory / "waving").exists():
        renderer = BoardRenderer(
            [*truth.cameras, truth.depth], Board.parse_spec(DEFAULT_BOARD_SPEC).with_square_size(SQUARE_MM)
        )
        no_depth = np.zeros((480, 640), np.uint16)

        def generate_frame_sets(board_poses):
            for views in map(renderer.render_views, board_poses):
                yield from [FrameSet(0, views[:9], no_depth, np.dstack([views[9]] * 3))] * round(FPS * HOLD_S)

        write_take(directory / "standing", names, generate_frame_sets([(np.eye(3), np.array([0, 0, 900.0]))]), FPS)
        write_take(
            directory / "board", names, generate_frame_sets(generate_board_poses(rng, 30, range_mm=(600, 1000))), FPS
        )
        scene = Scene(subject=3, seed=1, gestures=("wave",) * 8, occluder="plant", cover=0.4, fps=FPS, margin_s=16)
        write_take(directory / "waving", names, Simulation(scene, truth.model_copy(update={"depth": None})), FPS)
    return truth


@contextmanager
def run_nodes(take, address):
    start_at = time.time() + 2
    with ExitStack() as stack:
        for path in [*take.glob("pi-*"), *take.glob("depth")]:
            settings = take.parent / f"{path.stem}.toml"
            keys = {"camera": path.stem, "host": address, "source": "file", "path": str(path), "start_at": start_at}
            settings.write_text("loop = true\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items()))
            command = [sys.executable, "-m", "ninesight_edge", "--config", settings]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)
        yield


def main(directory):
    truth = render_takes(directory)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    site = f'rig = "rig.toml"\nmodel = "gestures.onnx"\nlisten = "{address}"\ndata_dir = "data"\n'
    (directory / "site.toml").write_text(site)

    def run_tmux(*arguments):
        command = ["tmux", "-u", "-S", directory / f"tmux-{os.getpid()}", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def wait_for_text(text, *keys):
        deadline = time.monotonic() + 240
        while text not in (screen := run_tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                sys.exit(f"{screen}\nTimed out waiting for '{text}'.")
            time.sleep(0.2)
        print(f"{'':-<70} {time.monotonic() - start_s:.0f} s\n{screen.rstrip()}", flush=True)
        if keys:
            run_tmux("send-keys", *keys)

    wizard = f"clear; {shlex.quote(str(Path(sys.executable).with_name('ninesight')))} calibrate"
    run_tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", directory, "sh")
    try:
        start_s = time.monotonic()
        with run_nodes(directory / "standing", address):
            run_tmux("send-keys", wizard, "Enter")
            wait_for_text("pixel size", "7.5um", "Enter")
            wait_for_text("Printers rescale", f"{9 * SQUARE_MM}", "Enter")
            wait_for_text("100%", "Enter")
        with run_nodes(directory / "board", address):
            wait_for_text("5 poses", "C-c")
            wait_for_text("Stopped", f"{wizard} --pixel-um 7.5", "Enter")
            wait_for_text("Resumed")
            wait_for_text("To verify")
            wait_for_text("Put the board down")
        with run_nodes(directory / "waving", address):
            wait_for_text("Now wave")
            wait_for_text("100%", "Enter")
            wait_for_text("Wrote")
    finally:
        run_tmux("kill-server")
    rig = Rig.load(directory / "rig.toml")
    print(f"Grid found: {rig.names == truth.names}. Misregistration: {compute_misregistration_px(rig, truth):.3f} px.")
    print(f"Depth sensor off by {np.linalg.norm(rig.depth.position_mm) - measure_depth_baseline_mm(truth):.2f} mm.")


def measure_depth_baseline_mm(rig):
    return np.linalg.norm(np.subtract(rig.depth.position_mm, rig.cameras[rig.reference].position_mm))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute())
