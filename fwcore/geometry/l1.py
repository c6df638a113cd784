"""The ℓ1 ball and the box."""

import math

import numpy as np
import torch
from torch import Tensor

from fwcore.geometry.feasible_set import TINY, FeasibleSet, room_along

_BISECTIONS = 22


class L1Set(FeasibleSet):
    order = 1.0

    def oracle(self, gradient: Tensor) -> Tensor:
        room = self.room(gradient)
        worth = gradient.abs() * room.sign()
        size = gradient.shape[1]
        # Sorting every value is the cost; a few usually hold enough room for the whole budget.
        count = min(size, 4 * math.ceil(self.eps) or 1)
        while True:
            ranked, order = worth.topk(count)
            rooms = room.gather(1, order)
            spent = rooms.cumsum(1)
            if count == size or bool(((spent[:, -1] >= self.eps) | (ranked[:, -1] == 0)).all()):
                break
            count = min(size, 4 * count)
        spent_before = torch.nn.functional.pad(spent[:, :-1], (1, 0))
        amounts = (self.eps - spent_before).clamp_min(0).minimum(rooms)
        return torch.zeros_like(gradient).scatter_(1, order, amounts * gradient.gather(1, order).sign())

    def project(self, point: Tensor) -> Tensor:
        magnitude, room = point.abs(), self.room(point)

        def shrunk(threshold: Tensor) -> Tensor:
            return (magnitude - threshold).clamp_min_(0).clamp_max_(room)

        # Bisect for the threshold: much cheaper than sorting its 2·d breakpoints.
        width = magnitude.amax(1, keepdim=True)
        low = torch.zeros_like(width)
        for _ in range(_BISECTIONS):
            width = width / 2
            low = low + width * (shrunk(low + width).sum(1, keepdim=True) > self.eps)
        # The norm is linear between the bracket's ends, so blending them meets eps.
        outer, inner = shrunk(low), shrunk(low + 2 * width)
        outer_norm, inner_norm = outer.sum(1, keepdim=True), inner.sum(1, keepdim=True)
        blend = ((outer_norm - self.eps) / (outer_norm - inner_norm).clamp_min(TINY)).clamp(0, 1)
        return point.sign() * outer.lerp(inner, blend)

    def steepest(self, gradient: Tensor, delta: Tensor, share: float) -> Tensor:
        # One value a step is too slow and all of them too thin: move the best few that have room.
        sign = gradient.sign()
        movable = room_along(sign, self.lower - delta, self.upper - delta) > 0
        worth, order = (gradient.abs() * movable).topk(math.ceil(share * gradient.shape[1]), sorted=False)
        signs = sign.gather(1, order) * worth.sign()
        return torch.zeros_like(gradient).scatter_(1, order, signs / signs.abs().sum(1, keepdim=True).clamp_min(1))

    @staticmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray:
        laplace = generator.laplace(size=size + 1)
        return np.asarray(laplace[:size] / np.abs(laplace).sum())
