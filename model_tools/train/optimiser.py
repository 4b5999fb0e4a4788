"""Muon for the layers' matrices, and Adam for the other weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05


class Optimiser:
    """Changes `weights` in place."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self._momenta = {
            name: torch.zeros_like(weight)
            for name, weight in weights.items()
            if name.startswith("layers.") and weight.ndim == 2
        }
        others = [weight for name, weight in weights.items() if name not in self._momenta]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.99))

    def step(self, rate: float) -> None:
        """Follow the weights' gradients, and clear them."""
        torch.nn.utils.clip_grad_norm_(list(self._weights.values()), 1.0)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for name, momentum in self._momenta.items():
            _muon_step(self._weights[name], momentum, rate)
        for weight in self._weights.values():
            weight.grad = None

    def state(self) -> dict[str, Tensor]:
        """All that later steps depend on, each under `kind:name`."""
        state = {f"muon:{name}": momentum for name, momentum in self._momenta.items()}
        for name, weight in self._weights.items():
            state[f"weight:{name}"] = weight.detach()
            state |= {
                f"{kind}:{name}": each for kind, each in self._adam.state.get(weight, {}).items()
            }
        return state

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> None:
        for key, values in state.items():
            kind, _, name = key.partition(":")
            if kind == "weight":
                self._weights[name].copy_(values)
            elif kind == "muon":
                self._momenta[name].copy_(values)
            else:
                self._adam.state[self._weights[name]][kind] = values.clone()


@torch.no_grad()
def _muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Keller Jordan's Muon, in float32: torch's own uses bfloat16, which most CPUs emulate."""
    assert weight.grad is not None
    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
    update = weight.grad.lerp(momentum, _MOMENTUM)
    tall = weight.shape[0] > weight.shape[1]
    x = (update.T if tall else update) / (update.norm() + 1e-12)
    for _ in range(5):  # Each Newton-Schulz step pulls the singular values towards 1.
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    # This scale gives the update about the size of Adam's, so that they share one rate.
    weight.mul_(1 - rate * _WEIGHT_DECAY)
    weight.sub_(x.T if tall else x, alpha=rate * 0.2 * max(weight.shape) ** 0.5)
