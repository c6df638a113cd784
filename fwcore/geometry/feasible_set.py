"""What every feasible set offers. Vectors are flat: [images, values]."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fwcore.per_image import PerImage

TINY = torch.finfo(torch.float32).tiny


def rescaled(vectors: Tensor) -> Tensor:
    """Each row with its largest magnitude set to 1, so that squares neither vanish nor overflow."""
    return vectors / vectors.abs().amax(1, keepdim=True).clamp_min(TINY)


def unit_rows(vectors: Tensor) -> Tensor:
    """Each row with a Euclidean length of 1, or 0 if it had none."""
    scaled = rescaled(vectors)
    return scaled.div_(torch.linalg.vector_norm(scaled, dim=1, keepdim=True).clamp_min(TINY))


def room_along(sign: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """How far each value may move from 0 in the direction of its `sign`, within the bounds."""
    return (upper * sign).clamp_min_(lower * sign)


class FeasibleSet(PerImage, ABC):
    """The perturbations δ with ‖δ‖ ≤ eps and lower ≤ δ ≤ upper."""

    order: ClassVar[float]

    def __init__(self, originals: Tensor, eps: float | Tensor, box: bool = True) -> None:
        """`eps` is one radius, or a column with one for each image."""
        self.eps = torch.as_tensor(eps).to(originals).expand(len(originals), 1)
        # No coordinate of any ball exceeds eps, so these bounds serve the plain ball too.
        self.lower = (-originals).clamp_min_(-self.eps) if box else (-self.eps).expand_as(originals)
        self.upper = (1 - originals).clamp_max_(self.eps) if box else self.eps.expand_as(originals)

    @abstractmethod
    def oracle(self, gradient: Tensor) -> Tensor:
        """The feasible v that maximises ⟨gradient, v⟩; 0 wherever the gradient is 0."""

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """The feasible point nearest to `point` in Euclidean distance."""

    @abstractmethod
    def steepest(self, gradient: Tensor, delta: Tensor, share: float) -> Tensor:
        """An ascent direction of norm 1 from `delta`. On ℓ1 it moves that `share` of the values."""

    @staticmethod
    @abstractmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray: ...

    def random_point(self, generators: Sequence[np.random.Generator]) -> Tensor:
        """Uniform in the ball, then clipped to the box. Each image draws from its own generator."""
        draws = np.stack([self._draw_from_unit_ball(generator, self.lower.shape[1]) for generator in generators])
        return (self.eps * torch.from_numpy(draws).to(self.lower)).clamp(self.lower, self.upper)

    def room(self, direction: Tensor) -> Tensor:
        """How far each value may move from 0 in the sign of `direction`."""
        return room_along(direction.sign(), self.lower, self.upper)
