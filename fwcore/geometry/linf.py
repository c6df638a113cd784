"""The ℓ∞ ball and the box, which together are a smaller box."""

import numpy as np
from torch import Tensor

from fwcore.geometry.feasible_set import FeasibleSet


class LinfSet(FeasibleSet):
    order = float("inf")

    def oracle(self, gradient: Tensor) -> Tensor:
        return self.project(self.eps * gradient.sign())

    def project(self, point: Tensor) -> Tensor:
        return point.clamp(self.lower, self.upper)

    def steepest(self, gradient: Tensor, delta: Tensor, share: float) -> Tensor:
        return gradient.sign()

    @staticmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray:
        return generator.uniform(-1, 1, size)
