"""Options of the paper's classifier. The command line imports this module at start-up, so it avoids heavy imports."""

from dataclasses import dataclass
from typing import Literal, get_args

from ninesight_calibration.errors import InputError

DescriptorKind = Literal["hog", "hof", "both"]
SvmKernel = Literal["linear", "rbf"]


@dataclass(frozen=True)
class BagOfWordsSettings:
    words: int = 200  # the vocabulary size
    descriptor: DescriptorKind = "both"
    kernel: SvmKernel = "linear"

    def __post_init__(self) -> None:
        if not isinstance(self.words, int) or self.words < 2:
            raise InputError(f"words: got {self.words!r}; an integer of at least 2 is required.")
        for name, choices in (("descriptor", get_args(DescriptorKind)), ("kernel", get_args(SvmKernel))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name}: got {getattr(self, name)!r}; one of {', '.join(choices)} is required.")
