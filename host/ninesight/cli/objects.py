"""`ninesight objects`: recognise objects at any orientation, also behind leaves."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import JsonFlag, ModelOption, describe_report, parse_grid, print_result, track_progress
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.objects.model import InputGeometry
    from ninesight.objects.reader import CaptureReader

app = typer.Typer(
    help="Recognise objects at any orientation, in single images, integral images and takes.",
    epilog="Example: ninesight objects train images --out objects.onnx",
    no_args_is_help=True,
    rich_markup_mode=None,
)


class Method(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


class Layout(StrEnum):
    AUTO = "auto"
    SINGLE = "single"
    INTEGRAL = "integral"


LayoutOption = Annotated[Layout, typer.Option(help="Whether an image file is a single image or an integral image.")]
RigOption = Annotated[Path | None, typer.Option(help="For takes: the rig.toml that describes the cameras.")]
GridOption = Annotated[str | None, typer.Option(metavar="ROWSxCOLS", help="For takes of rectified views, with no rig.")]
StepOption = Annotated[
    float | None,
    typer.Option(min=-360, max=360, metavar="DEGREES", help="The last number in a name counts steps of this angle."),
]


@app.command("slice")
def slice_image(
    image: Annotated[Path, typer.Argument(help="An integral image, from a square microlens array.")],
    out: Annotated[Path | None, typer.Option(help="The directory for r0c0.png onward.")] = None,
    flat: Annotated[Path | None, typer.Option(help="A flat field, in which to find the grid and to divide by.")] = None,
    dark: Annotated[Path | None, typer.Option(help="A dark frame, to subtract. Goes with --flat.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the lens grid of an integral image, and extract the elemental images.

    Example: ninesight objects slice integral.png --out elemental
    """
    from ninesight.objects.files import slice_file

    grid = slice_file(image, flat, dark, out)
    (pitch_x, pitch_y), (x, y) = grid.pitch_px, grid.offset_px
    text = (
        f"{grid.rows} rows of {grid.cols} lenses, at a pitch of {pitch_x:.3f} by {pitch_y:.3f} px, "
        f"rotated by {grid.rotation_deg:.2f} degrees. The first is centred on x {x:.2f}, y {y:.2f}."
    )
    print_result(grid.model_dump(), text + (f" Wrote them to {out}." if out else ""), as_json)


@app.command("train")
def train_model(
    directory: Annotated[
        Path, typer.Argument(help="One directory for each class, of single images, integral images or takes.")
    ],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    method: Annotated[Method, typer.Option(help="paper is PCA and ICA, as published.")] = Method.DEFAULT,
    grey: Annotated[bool, typer.Option("--grey", help="Ignore colour, for a model that grey cameras can use.")] = False,
    angle_step: StepOption = None,
    layout: LayoutOption = Layout.AUTO,
    rig: RigOption = None,
    grid: GridOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on unoccluded images. A name like car__15.png or car_15deg.png gives the angle.

    Example: ninesight objects train images --out objects.onnx
    """
    from rich.console import Console

    from ninesight.objects.duplicates import remove_duplicates
    from ninesight.objects.files import read_dataset
    from ninesight.objects.reader import prefix_errors_with_path
    from ninesight.training.model_output import check_model_output_path
    from ninesight_calibration.files import atomic_write

    check_model_output_path(out, "objects")
    dataset = read_dataset(directory, _create_reader(layout, rig, grid), angle_step, track_progress)
    if method != Method.PAPER:  # duplicates would leak into the calibration of min_score
        dataset = remove_duplicates(dataset)
    with prefix_errors_with_path(directory), Console(stderr=True).status("Training"):
        content = dataset.train_model(method.value, grey)
    with atomic_write(out) as temporary_path:
        temporary_path.write_bytes(content)
    capture_counts, images = (
        Counter(origin.label for origin in dataset.origins),
        sum(len(capture.images) for capture in dataset.captures),
    )
    summary = {"model": str(out), "method": method.value, "classes": dict(capture_counts), "images": images}
    kind = "images" if images == capture_counts.total() else f"elemental images in {capture_counts.total()} captures"
    print_result(summary, f"Wrote {out}, from {images} {kind} of {', '.join(capture_counts)}.", as_json)


@app.command("classify")
def classify_images(
    images: Annotated[list[Path], typer.Argument(help="Each a single image, an integral image or a take.")],
    model: ModelOption,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="A lower score is unknown. [default: the model's own]")
    ] = None,
    layout: LayoutOption = Layout.AUTO,
    rig: RigOption = None,
    grid: GridOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Classify the object in each file, or report unknown, with the nearest angle of the training set.

    Example: ninesight objects classify new/*.png --model objects.onnx
    """
    from ninesight.objects.files import classify_files, load_model
    from ninesight.objects.model import UNKNOWN

    object_model = load_model(model)
    reader = _create_reader(layout, rig, grid, object_model.metadata.optics)
    for path, prediction in classify_files(
        track_progress(images, "Classifying", len(images)), reader, object_model, min_score
    ):
        angle_deg = None if prediction.label == UNKNOWN else prediction.nearest.angle_deg
        record = {
            "path": str(path),
            "label": prediction.label,
            "score": round(prediction.score, 3),
            "angle_deg": angle_deg,
        }
        angle_clause = "" if angle_deg is None else f" at {angle_deg:g} degrees"
        print_result(
            record | {"nearest": prediction.nearest.name},
            f"{path}: {prediction.label}{angle_clause} ({prediction.score:.2f})",
            as_json,
        )


@app.command("evaluate")
def evaluate_methods(
    directory: Annotated[Path | None, typer.Argument(help="As for train. Without it, six simulated toy cars.")] = None,
    method: Annotated[Method | None, typer.Option(help="Only this one. [default: both]")] = None,
    report: Annotated[Path | None, typer.Option(help="A directory for objects.html, with the paper's figures.")] = None,
    angle_step: StepOption = None,
    layout: LayoutOption = Layout.AUTO,
    rig: RigOption = None,
    grid: GridOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the accuracy by class, angle and training size, unoccluded and behind leaves.

    Example: ninesight objects evaluate --report report
    """
    from contextlib import nullcontext

    from ninesight.objects import evaluation
    from ninesight.objects.duplicates import remove_duplicates
    from ninesight.objects.files import read_dataset
    from ninesight.objects.reader import prefix_errors_with_path
    from ninesight.objects.report import HEADINGS, format_result_row, render_report
    from ninesight_calibration.files import check_replaceable, write_with_backup

    if report:
        check_replaceable(report / "objects.html", "<title>Ninesight objects")
    if directory:
        dataset = read_dataset(directory, _create_reader(layout, rig, grid), angle_step, track_progress)
        dataset = remove_duplicates(dataset)
    else:
        dataset = evaluation.simulate_car_dataset()
    results: list[evaluation.EvaluationResult] = []
    format_row = "{:9}{:15}{:15}{:17}{:>6}{:>8}".format
    with prefix_errors_with_path(directory) if directory else nullcontext():
        for result in evaluation.evaluate_methods(dataset, [method.value] if method else ["paper", "default"]):
            print_result(
                result.to_record().model_dump(),
                ("" if results else format_row(*HEADINGS) + "\n") + format_row(*format_result_row(result)),
                as_json,
            )
            results.append(result)
    if report:
        title = f"Objects in {directory.resolve().name}" if directory else "Six toy cars, simulated"
        backup_path = write_with_backup(report / "objects.html", render_report(title, dataset, results))
        typer.echo(describe_report(report / "objects.html", backup_path), err=True)


@app.command("simulate")
def simulate_cars(
    out: Annotated[Path, typer.Option(help="A new directory, for one subdirectory of integral images for each car.")],
    cover: Annotated[float, typer.Option(min=0, max=0.9, help="The fraction of each view that leaves occlude.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed moves the cars and leaves, and the noise.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Simulate the paper's capture: six toy cars at 13 angles, through 6x5 microlenses.

    Example: ninesight objects simulate --out cars
    """
    from ninesight.simulate.microlens import POSES, render_integral_image
    from ninesight.takes import encode_png
    from ninesight_calibration.files import check_new_directory

    check_new_directory(out)
    for car, angle_deg in track_progress(POSES, "Rendering", len(POSES)):
        path = out / f"car{car + 1}" / f"car{car + 1}_{angle_deg}deg.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_png(render_integral_image(car, angle_deg, cover, seed)))
    print_result({"out": str(out), "images": len(POSES)}, f"Wrote {len(POSES)} integral images to {out}.", as_json)


def _create_reader(
    layout: Layout, rig: Path | None, grid: str | None, geometry: InputGeometry | None = None
) -> CaptureReader:
    from ninesight.objects.reader import CaptureReader
    from ninesight_calibration.rig import Rig

    if rig and grid:
        raise InputError("Give either --rig or --grid.")
    return CaptureReader(layout.value, Rig.load(rig) if rig else None, parse_grid(grid) if grid else None, geometry)
