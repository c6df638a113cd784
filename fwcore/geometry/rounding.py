"""Rounding a perturbed image to 8 bits without leaving its budget."""

import torch
from torch import Tensor

_SLACK = 1e-4  # grey levels; lets an eps of 8/255 buy 8 levels despite float32


def round_within_budget(originals: Tensor, perturbed: Tensor, order: float, eps: float) -> Tensor:
    """Bytes near `perturbed` that are within `eps` of the originals' own bytes."""
    originals, perturbed = originals.cpu().double(), perturbed.cpu().double()
    base = (originals * 255).round().flatten(1)
    wanted = ((perturbed.clamp(0, 1) - originals) * 255).flatten(1)
    size, budget = wanted.abs(), eps * 255 + _SLACK
    if order == float("inf"):
        levels = size.round().clamp_max(budget).floor()
    else:
        # Round down, then back up by largest remainder until the perturbation has its norm again.
        levels = (size + _SLACK).floor()
        remainder, rank = (size - levels).sort(descending=True, stable=True)
        wanted_power = torch.maximum(size.pow(order).sum(1), size.round().pow(order).sum(1)) + 0.5
        spare = wanted_power.clamp_max(budget**order) - levels.pow(order).sum(1)
        cost = ((levels + 1).pow(order) - levels.pow(order)).gather(1, rank).cumsum(1)
        levels.scatter_add_(1, rank, ((cost <= spare[:, None]) & (remainder > _SLACK)).double())
    return (base + levels * wanted.sign()).clamp(0, 255).to(torch.uint8).view(originals.shape)
