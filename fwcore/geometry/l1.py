"""The ℓ1 ball and the box."""

import math

import numpy as np
import torch
from torch import Tensor

from fwcore.geometry.feasible_set import TINY, FeasibleSet, room_along
from fwcore.geometry.ranking import best_few, largest

_BISECTIONS = 16


def top_signs(gradient: Tensor, count: Tensor) -> Tensor:
    """The unit ball's oracle with each value capped at 1/count: the signs of the largest `count`, with norm 1."""
    most = int(count.max())
    places = largest(gradient.abs(), most)
    signs = gradient.gather(1, places).sign_() * (torch.arange(most, device=count.device) < count)
    return torch.zeros_like(gradient).scatter_(1, places, signs / signs.abs().sum(1, keepdim=True).clamp_min(1))


class L1Set(FeasibleSet):
    order = 1.0

    def oracle(self, gradient: Tensor) -> Tensor:
        _, rooms, order = best_few(
            gradient.abs(),
            self.room(gradient),
            lambda _, rooms: rooms.sum(1, keepdim=True) >= self.eps,
            8 * math.ceil(self.eps.max()),
        )
        spent_before = torch.nn.functional.pad(rooms.cumsum(1)[:, :-1], (1, 0))
        amounts = (self.eps - spent_before).clamp_min(0).minimum(rooms)
        return torch.zeros_like(gradient).scatter_(1, order, amounts * gradient.gather(1, order).sign())

    def project(self, point: Tensor) -> Tensor:
        magnitude, room, nothing = point.abs(), self.room(point), point.new_zeros(())

        def shrunk(threshold: Tensor) -> Tensor:
            return (magnitude - threshold).clamp_(nothing, room)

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
        return top_signs(gradient * movable, torch.full_like(self.eps, math.ceil(share * gradient.shape[1])))

    @staticmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray:
        laplace = generator.laplace(size=size + 1)
        return np.asarray(laplace[:size] / np.abs(laplace).sum())
