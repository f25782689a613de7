"""Muon for the spatial kernels, as it needs fewer samples than AdamW, and AdamW for the other parameters.

Muon (Jordan and others, 2024) orthogonalises each kernel's momentum. `torch.optim.Muon` does so in bfloat16, which
takes a third of each step on a CPU that has to emulate that type.
"""

import torch
from torch import Tensor, nn

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.05
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Optimizer:
    def __init__(self, networks: nn.Module) -> None:
        self._momenta = {it: torch.zeros_like(it) for it in networks.parameters() if it.ndim == 4 and it.shape[-1] > 1}
        others = [it for it in networks.parameters() if it not in self._momenta]
        self._adam = torch.optim.AdamW(others, weight_decay=0, fused=True)

    def update_weights(self, learning_rate: float) -> None:
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        with torch.no_grad():
            for kernel, momentum in self._momenta.items():
                if kernel.grad is None:
                    continue
                momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
                update = _orthogonalize(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
                gain = 0.2 * max(update.shape) ** 0.5  # gives the update the same RMS as AdamW's
                kernel.mul_(1 - learning_rate * _WEIGHT_DECAY).sub_(
                    update.view(kernel.shape), alpha=learning_rate * gain
                )


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values of a wide matrix near 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix.contiguous() / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
