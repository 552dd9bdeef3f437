"""Muon (Jordan et al. 2024) for convolution kernels, which converges in fewer steps than Adam."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.01
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
UPDATE_RMS = 0.2  # that of Adam, so that both optimizers take the same learning rate


class ConvolutionOptimizer:
    """Muon for a network's hidden kernels, and Adam for its other parameters, with a linear warm-up and decay.

    Args:
        network: The network to optimize.
        learning_rate: The peak of the schedule.
        outer_layers: The name prefixes of the input and output layers, for which Muon is unsuitable.
    """

    def __init__(self, network: nn.Module, learning_rate: float, outer_layers: tuple[str, ...]) -> None:
        self._network, self._learning_rate = network, learning_rate
        kernels: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in network.named_parameters():
            (kernels if parameter.ndim > 1 and not name.startswith(outer_layers) else others).append(parameter)
        self._optimizers = Muon(kernels, learning_rate, WEIGHT_DECAY), torch.optim.Adam(others, betas=(0.9, 0.99))

    def take_step(self, loss: Tensor, progress: float) -> None:
        """Descend the gradient of `loss`, at the learning rate for `progress` from 0 to 1."""
        factor = min(0.02 + progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self._learning_rate * factor
            optimizer.step()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update to each kernel is orthogonalized, with decoupled weight decay."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                momentum.mul_(MOMENTUM).add_(kernel.grad)
                update = _orthogonalize(kernel.grad.add(momentum, alpha=MOMENTUM).flatten(1))
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * UPDATE_RMS * max(update.shape) ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1. It should have no more rows than columns."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
