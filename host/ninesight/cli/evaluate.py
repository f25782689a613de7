"""`ninesight evaluate`: leave-one-subject-out accuracy."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from ninesight.cli.common import FpsOption, JsonFlag, RigOption, describe_report, print_result, track_progress
from ninesight.cli.method import DescriptorOption, KernelOption, MethodOption, select_paper_options
from ninesight.evaluation.protocol import REPEAT_COUNT, WORD_COUNTS, EvaluationProtocol
from ninesight.features.paper_settings import DepthFilterSettings, Modality
from ninesight.training.paper_settings import BagOfWordsSettings
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.evaluation.results import EvaluationResult

_MODALITIES = get_args(Modality)
_DENSITY_DEFAULT = "[default: from the point density]"


def evaluate_method(
    clips: Annotated[
        Path,
        typer.Argument(
            help="A clips.csv with two subjects or more, or a directory with one subdirectory for each label."
        ),
    ],
    rig: RigOption = None,
    method: MethodOption = "default",
    report: Annotated[Path | None, typer.Option(help="A directory for index.html and predictions.csv.")] = None,
    cluster: Annotated[str | None, typer.Option(help="A Dask scheduler's address, like tcp://HOST:8786.")] = None,
    words: Annotated[
        list[int] | None, typer.Option(min=2, help="Paper: a vocabulary size; repeat for more. [default: 10 to 2000]")
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help=f"Paper: vocabularies per fold. [default: {REPEAT_COUNT}]")
    ] = None,
    modality: Annotated[
        list[str] | None,
        typer.Option(help=f"Paper: {', '.join(_MODALITIES)}; repeat for more. [default: all available]"),
    ] = None,
    descriptor: DescriptorOption = None,
    kernel: KernelOption = None,
    neighbours: Annotated[
        int | None, typer.Option(min=1, help=f"rgbd: minimum neighbour count. {_DENSITY_DEFAULT}")
    ] = None,
    side_px: Annotated[
        float | None, typer.Option(min=1, help=f"rgbd: side of the neighbourhood. {_DENSITY_DEFAULT}")
    ] = None,
    tolerance_mm: Annotated[
        float | None, typer.Option(min=0, help="rgbd: maximum distance from the hand's depth. [default: 100]")
    ] = None,
    fps: FpsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Leave each subject out in turn, train on the others' clean takes, and score that subject's.

    Label directories are split by take instead. A single gesture is tested against the `none` takes.

    Example: ninesight evaluate clips.csv --rig rig.toml --report report
    """
    from ninesight.evaluation.api import evaluate_gestures
    from ninesight.training.cluster import use_dask_cluster

    select_paper_options(method, words=words, repeats=repeats, modality=modality)
    protocol = EvaluationProtocol(
        BagOfWordsSettings(**select_paper_options(method, descriptor=descriptor, kernel=kernel)),
        tuple(sorted({*(words or WORD_COUNTS)})),
        repeats or REPEAT_COUNT,
        tuple(map(_parse_modality, modality or ())),
        DepthFilterSettings(
            **select_paper_options(method, neighbours=neighbours, side_px=side_px, tolerance_mm=tolerance_mm)
        ),
    )
    with use_dask_cluster(cluster) if cluster else nullcontext():
        evaluation = evaluate_gestures(
            clips.resolve() if cluster else clips,  # a worker has another working directory
            rig=rig,
            fps=fps,
            report=report,
            paper=protocol if method == "paper" else None,
            progress=track_progress,
            on_result=lambda result: _print_evaluation_result(result, as_json),
        )
    if evaluation.report_path:
        typer.echo(describe_report(evaluation.report_path, evaluation.backup_path), err=as_json)


def _parse_modality(name: str) -> Modality:
    for modality in _MODALITIES:
        if modality == name.lower():
            return modality
    raise InputError(f"--modality {name}: choose from {', '.join(_MODALITIES)}.")


def _print_evaluation_result(result: EvaluationResult, as_json: bool) -> None:
    kept = "" if result.kept_fraction is None else f"  ({result.kept_fraction:.1%} of points kept)"
    text = f"{result.modality:<10}{result.condition:<9}{result.word_count:>5} words  {result.summary}{kept}"
    print_result(result.to_record(), text, as_json)
