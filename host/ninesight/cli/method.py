"""The choice of method, and the paper's options, which `train` and `evaluate` share."""

from typing import Annotated, Any, Literal

import typer

from ninesight.training.paper_settings import DescriptorKind, SvmKernel
from ninesight_calibration.errors import InputError

MethodOption = Annotated[Literal["default", "paper"], typer.Option(help="`paper` is the published bag of words.")]
DescriptorOption = Annotated[DescriptorKind | None, typer.Option(help="Paper: the STIP descriptor. [default: both]")]
KernelOption = Annotated[SvmKernel | None, typer.Option(help="Paper: the SVM's kernel. [default: linear]")]


def select_paper_options(method: str, **options: Any) -> dict[str, Any]:
    """The `options` that are not None. They are an error with another `method`, which would ignore them."""
    selected = {name: value for name, value in options.items() if value is not None}
    if selected and method != "paper":
        raise InputError(
            f"--{next(iter(selected)).replace('_', '-')} applies only to the paper's method. Add --method paper."
        )
    return selected
