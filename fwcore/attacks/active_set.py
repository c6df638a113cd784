"""δ as a convex combination of the oracle's past answers, for a whole batch at once."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from fwcore.per_image import PerImage, dot

_GROWTH = 4  # slots added at a time


class ActiveSet(PerImage):
    """`atoms` is [images, slots, values] and `weights` is [images, slots]; weight 0 marks a free slot."""

    def __init__(self, start: Tensor) -> None:
        self.atoms = F.pad(start[:, None], (0, 0, 0, _GROWTH - 1))
        self.weights = F.pad(start.new_ones(len(start), 1), (0, _GROWTH - 1))
        self.keys = self.weights * _key(start)[:, None]
        self.born = torch.zeros_like(self.weights, dtype=torch.long)  # the step that brought each atom in

    def point(self) -> Tensor:
        # Rebuilt rather than updated, so that a dropped atom leaves exact zeros behind.
        return (self.weights[:, None] @ self.atoms)[:, 0]

    def size(self) -> Tensor:
        return (self.weights > 0).sum(1)

    def worst(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The active atom that the gradient likes least, as a one-hot row, and its ⟨gradient, atom⟩."""
        scores = (gradient[:, None] @ self.atoms.mT)[:, 0].masked_fill(self.weights == 0, torch.inf)
        lowest, slot = scores.min(1)
        return self._one_hot(slot), lowest

    def place(self, vertex: Tensor, step: int) -> Tensor:
        """The slot that holds `vertex`, as a one-hot row; a new vertex gets a free slot."""
        rows, key = torch.arange(len(vertex), device=vertex.device), _key(vertex)
        nearest = (self.keys - key[:, None]).abs().masked_fill(self.weights == 0, torch.inf).argmin(1)
        known = (self.atoms[rows, nearest] - vertex).abs().amax(1) <= 1e-6 * vertex.abs().amax(1)
        if bool((self.weights > 0).all(1).any()):
            self.atoms = F.pad(self.atoms, (0, 0, 0, _GROWTH))
            self.weights, self.keys, self.born = (
                F.pad(row, (0, _GROWTH)) for row in (self.weights, self.keys, self.born)
            )
        slot = torch.where(known, nearest, self.weights.argmin(1))
        self.atoms[rows, slot], self.keys[rows, slot] = vertex, key
        self.born[rows, slot] = self.born[rows, slot].masked_fill(~known, step)
        return self._one_hot(slot)

    def weights_by_birth(self, length: int) -> Tensor:
        return self.weights.new_zeros(len(self.weights), length).scatter_add_(1, self.born, self.weights)

    def reweigh(self, weights: Tensor) -> None:
        weights = weights.clamp_min(0)
        self.weights = weights / weights.sum(1, keepdim=True)

    def _one_hot(self, slot: Tensor) -> Tensor:
        return torch.zeros_like(self.weights).scatter_(1, slot[:, None], 1.0)


def _key(vectors: Tensor) -> Tensor:
    """One number for each vector, to find a repeated atom without comparing it with all the others."""
    return dot(vectors, _scrambler(vectors.shape[1], vectors.device))


@lru_cache(maxsize=4)
def _scrambler(size: int, device: torch.device) -> Tensor:
    return torch.arange(1, size + 1, device=device).sqrt().sin()
