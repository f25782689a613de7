"""The scope of an evaluation. The command line imports this module at start-up, so it avoids heavy imports."""

from dataclasses import dataclass, field
from typing import get_args

from ninesight.features.paper_settings import DepthFilterSettings, Modality
from ninesight.training.paper_settings import BagOfWordsSettings
from ninesight_calibration.errors import InputError

WORD_COUNTS = (10, 25, 50, 100, 200, 500, 1000, 2000)
REPEAT_COUNT = 10


@dataclass(frozen=True)
class EvaluationProtocol:
    bag_of_words: BagOfWordsSettings = field(default_factory=BagOfWordsSettings)
    word_counts: tuple[int, ...] = WORD_COUNTS
    repeats: int = REPEAT_COUNT
    modalities: tuple[Modality, ...] = ()  # if empty, all that the takes support
    depth_filter: DepthFilterSettings = field(default_factory=DepthFilterSettings)

    def __post_init__(self) -> None:
        if not isinstance(self.repeats, int) or self.repeats < 1:
            raise InputError(f"repeats: got {self.repeats!r}; a positive integer is required.")
        if not isinstance(self.word_counts, tuple | list):
            raise InputError(f"word_counts: got {self.word_counts!r}; a tuple of vocabulary sizes is required.")
        if not {*self.modalities} <= {*get_args(Modality)}:
            raise InputError(f"modalities: got {self.modalities!r}; a tuple of {get_args(Modality)} is required.")
