"""`ninesight.train_gestures`, which `ninesight train` calls."""

from collections.abc import Callable
from typing import get_args

from ninesight.common.arguments import PathArgument, check_fps, check_optional_type, parse_path, parse_rig
from ninesight.features.paper_settings import ArrayModality
from ninesight.training.feature_cache import ProgressReporter, ignore_progress
from ninesight.training.model_output import check_model_output_path
from ninesight.training.paper_settings import BagOfWordsSettings
from ninesight.training.paper_training import train_paper_model
from ninesight.training.summary import PaperTrainingSummary, TrainingSummary
from ninesight.training.train import train_model
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


def train_gestures(
    clips: PathArgument,
    out: PathArgument,
    *,
    rig: Rig | PathArgument | None = None,
    fps: float | None = None,
    paper: BagOfWordsSettings | None = None,
    modality: ArrayModality = "integral",
    progress: ProgressReporter | None = None,
) -> TrainingSummary | PaperTrainingSummary:
    """Train on a clip list, or on a directory with one subdirectory for each label, and write the model to `out`.

    `rig` is None for takes of one camera. `fps` is the rate of images without timestamps. `paper` selects the paper's
    method, whose input is `modality`. `progress(items, description, total)` wraps each long loop.
    """
    clips_path, out_path = parse_path(clips, "clips"), parse_path(out, "out")
    check_fps(fps)
    check_optional_type(paper, "paper", BagOfWordsSettings)
    check_optional_type(progress, "progress", Callable)  # type: ignore[arg-type]
    if modality not in (get_args(ArrayModality) if paper else ("integral",)):
        raise InputError(f"modality: got {modality!r}; 'integral' or, with `paper`, 'monocular' is required.")
    check_model_output_path(out_path, "gestures")
    if paper:
        return train_paper_model(
            clips_path, parse_rig(rig), out_path, paper, modality, fps, progress or ignore_progress
        )
    return train_model(clips_path, parse_rig(rig), out_path, fps, progress or ignore_progress)
