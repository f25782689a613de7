"""Ten simulated fingertip strokes before photographs, filmed by a hand-held camera, with six training videos of each.

    python -m benchmarks.accuracy.phone_videos PHOTOGRAPH_DIRECTORY [--enters]

Each video has its own hand, photograph, aspect ratio, frame rate and amount of camera motion.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
import typer

import ninesight
from ninesight.common.events import Gesture
from ninesight.evaluation.classify import classify_take
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.simulate.air_writing import STROKES, AirWritingScene, render_air_writing
from ninesight.takes import open_take
from ninesight.takes.sidecar_rig import load_take_rig

TRAINING_COUNT = 6
FIRST_SEED = 1_000_000  # development used lower seeds
SIZES, FRAME_RATES, CAMERA_MOTIONS = ((256, 192), (288, 162), (162, 288)), (30, 30, 24, 15), (0.5, 1, 1, 2, 3)


def write_video(path, label, enters, photographs, rng):
    size, fps, motion, photograph = (
        choices[rng.integers(len(choices))] for choices in (SIZES, FRAME_RATES, CAMERA_MOTIONS, photographs)
    )
    scene = AirWritingScene(STROKES[label], FIRST_SEED + int(rng.integers(2**31)), size, fps, enters, motion)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, {"crf": "24", "preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = size
        for image in render_air_writing(scene, photograph):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    return path


def measure_accuracy(photograph_directory: Path, enters: bool = False, test_count: int = 10):
    photographs = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(photograph_directory.iterdir())]
    rng, counts, errors = np.random.default_rng([FIRST_SEED, enters]), Counter(), Counter()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for label in STROKES:
            for index in range(TRAINING_COUNT):
                write_video(directory / "videos" / label / f"{index}.mp4", label, enters, photographs, rng)
        start_s = time.process_time()
        summary = ninesight.train_gestures(directory / "videos", directory / "model.onnx")
        print(f"{summary.recognizer}: {summary.held_out.accuracy:.0%} held out, {time.process_time() - start_s:.0f} s")
        model = load_model(directory / "model.onnx")
        for label in [*STROKES] * test_count:
            path = write_video(directory / "test.mp4", label, enters, photographs, rng)
            if (prediction := classify_take(path, model, None)[0]) != label:
                errors[f"{label} as {prediction}"] += 1
            events = Pipeline(load_take_rig(path, None), model).process_stream(open_take(path).frame_sets())
            raised = [event.label for event in events if isinstance(event, Gesture)]
            counts.update(videos=1, classified=prediction == label, found=label in raised)
            counts.update(false_events=len(raised) - (label in raised))
    print({key: int(count) for key, count in counts.items()}, dict(errors))


if __name__ == "__main__":
    typer.run(measure_accuracy)
