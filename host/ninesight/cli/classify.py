"""`ninesight classify`: the best gesture of each take."""

from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import FpsOption, JsonFlag, ModelOption, RigOption, print_result, track_progress


def classify_gesture_takes(
    takes: Annotated[list[Path], typer.Argument(help="Each a video, an .mcap file or a directory, with one gesture.")],
    model: ModelOption,
    rig: RigOption = None,
    fps: FpsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the best gesture for each take. A score under 0.5 would raise no event.

    Example: ninesight classify takes/* --model gestures.onnx --rig rig.toml
    """
    from ninesight.common.arguments import parse_rig
    from ninesight.evaluation.classify import classify_take
    from ninesight.recognition.model_file import load_model

    gesture_model, camera_rig = load_model(model), parse_rig(rig)
    for path in track_progress(takes, "Classifying", len(takes)):
        label, score = classify_take(path, gesture_model, camera_rig, fps)
        print_result(
            {"path": str(path), "label": label, "score": round(score, 3)}, f"{path}: {label} ({score:.2f})", as_json
        )
