"""`ninesight.evaluate_gestures`, which `ninesight evaluate` calls."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ninesight.common.arguments import PathArgument, check_fps, check_optional_type, parse_path, parse_rig
from ninesight.evaluation.default_method import evaluate_default_method
from ninesight.evaluation.paper_method import PaperEvaluation
from ninesight.evaluation.protocol import EvaluationProtocol
from ninesight.evaluation.report import check_report_directory, write_report
from ninesight.evaluation.results import EvaluationResult
from ninesight.training.feature_cache import ProgressReporter, ignore_progress
from ninesight_calibration.rig import Rig


@dataclass(frozen=True)
class Evaluation:
    results: list[EvaluationResult]  # one for each modality, condition and vocabulary size
    report_path: Path | None = None
    backup_path: Path | None = None  # of a different earlier report


def evaluate_gestures(
    clips: PathArgument,
    *,
    rig: Rig | PathArgument | None = None,
    fps: float | None = None,
    report: PathArgument | None = None,
    paper: EvaluationProtocol | None = None,
    progress: ProgressReporter | None = None,
    on_result: Callable[[EvaluationResult], object] | None = None,
) -> Evaluation:
    """Cross-validate on a clip list by subject, or on label directories by take.

    `report` is a directory for index.html and predictions.csv. `paper` selects the paper's method. `on_result` receives
    each result as soon as it is available. The other arguments are those of `train_gestures`.
    """
    clips_path, report_directory = parse_path(clips, "clips"), None if report is None else parse_path(report, "report")
    check_fps(fps)
    check_optional_type(paper, "paper", EvaluationProtocol)
    for name, callback in (("progress", progress), ("on_result", on_result)):
        check_optional_type(callback, name, Callable)  # type: ignore[arg-type]
    camera_rig, progress, results = parse_rig(rig), progress or ignore_progress, []
    if report_directory:
        check_report_directory(report_directory)
    protocol = paper or EvaluationProtocol()
    evaluation = PaperEvaluation(clips_path, camera_rig, protocol, fps, progress) if paper else None
    pending = (
        evaluation.evaluate_modalities()
        if evaluation
        else evaluate_default_method(clips_path, camera_rig, fps, progress)
    )
    for result in pending:
        results.append(result)
        if on_result:
            on_result(result)
    if not report_directory:
        return Evaluation(results)
    # Nearest to the default, since the best vocabulary size would be one selected on the test subjects.
    word_count = min((each.word_count for each in results), key=lambda count: abs(count - protocol.bag_of_words.words))
    has_integral = any(result.modality == "integral" for result in results)
    resolutions = [*evaluation.evaluate_other_resolutions(word_count)] if evaluation and has_integral else []
    path, title = report_directory / "index.html", f"{clips}, by the {'paper' if paper else 'default'} method"
    return Evaluation(
        results, path, write_report(path, title, results, word_count, resolutions, camera_rig, fps, progress)
    )
