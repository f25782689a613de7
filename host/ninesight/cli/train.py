"""`ninesight train`: a model from labelled takes."""

from pathlib import Path
from typing import Annotated

import typer

from ninesight.cli.common import FpsOption, JsonFlag, RigOption, print_result, track_progress
from ninesight.cli.method import DescriptorOption, KernelOption, MethodOption, select_paper_options
from ninesight.common.percentages import format_accuracy
from ninesight.features.paper_settings import ArrayModality
from ninesight.training.paper_settings import BagOfWordsSettings
from ninesight.training.summary import HeldOutUnit, PaperTrainingSummary, RecognizerKind, TrainingSummary


def train_gesture_model(
    clips: Annotated[
        Path,
        typer.Argument(
            help="A clips.csv (path, label, subject), or a directory with a subdirectory of videos per label."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    rig: RigOption = None,
    method: MethodOption = "default",
    words: Annotated[
        int | None, typer.Option(min=2, help=f"Paper: vocabulary size. [default: {BagOfWordsSettings.words}]")
    ] = None,
    descriptor: DescriptorOption = None,
    kernel: KernelOption = None,
    modality: Annotated[ArrayModality | None, typer.Option(help="Paper: the input video. [default: integral]")] = None,
    fps: FpsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a gesture model on labelled takes.

    Example: ninesight train clips.csv --rig rig.toml --out gestures.onnx

    Example: ninesight train videos --out gestures.onnx
    """
    from ninesight.training.api import train_gestures

    settings = BagOfWordsSettings(**select_paper_options(method, words=words, descriptor=descriptor, kernel=kernel))
    select_paper_options(method, modality=modality)
    paper = settings if method == "paper" else None
    summary = train_gestures(
        clips, out, rig=rig, fps=fps, paper=paper, modality=modality or "integral", progress=track_progress
    )
    print_result(summary.to_json_object(), _format_summary(summary), as_json)


def _format_summary(summary: TrainingSummary | PaperTrainingSummary) -> str:
    take_counts = ", ".join(f"{label} ({count})" for label, count in summary.takes.items())
    text = f"Wrote {summary.model}, from takes of {take_counts}."
    if isinstance(summary, TrainingSummary) and (held_out := summary.held_out):
        unit = "people" if held_out.by is HeldOutUnit.SUBJECT else "takes"
        text += f"\n{format_accuracy(held_out.accuracy, 0)}% right on {unit} it had not seen."
        if untested_labels := sorted(summary.takes.keys() - held_out.confusion.keys() - {"none"}):
            text += f" Too few takes to test: {', '.join(untested_labels)}."
        for label, counts in held_out.confusion.items():
            errors = ((predicted, count) for predicted, count in counts.items() if predicted != label)
            text += "".join(f"\n  {label} classified as {predicted}: {count}" for predicted, count in errors)
    if isinstance(summary, TrainingSummary):
        text += _format_rejection(summary)
    return text


def _format_rejection(summary: TrainingSummary) -> str:
    if summary.recognizer is RecognizerKind.FLOW:
        return (
            "\nThis model follows whatever moves against the background of one camera, and needs a pause or an empty "
            "view between gestures."
            + ("" if "none" in summary.takes else " Takes labelled `none` reduce its false events.")
        )
    if summary.untracked_labels:
        return (
            f"\nNo arm movement was tracked in most takes of {', '.join(summary.untracked_labels)}, so this model "
            "needs a rest before and after each gesture, and rejects other movements poorly. To recognise people who "
            "keep moving, record larger gestures with the head and torso in view."
        )
    if (estimate := summary.false_events) is None:
        return ""
    text = (
        f"\nExpected false events, in simulation and before STIP verification: {estimate.per_hour:g} for each hour of "
        f"restless motion, and {estimate.other_gesture_fraction:.0%} of other gestures."
    )
    for label in estimate.everyday_labels:
        text += f"\n  {label} resembles everyday motion, so it will be missed more often. Prefer a distinct gesture."
    return text
