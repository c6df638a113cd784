"""The shortest step across a plane that stays in the box: a linear model's minimum-norm attack."""

import torch
from torch import Tensor

from fwcore.geometry.feasible_set import TINY, room_along
from fwcore.geometry.ranking import best_few
from fwcore.per_image import dot


def shortest_step(normal: Tensor, gain: Tensor, lower: Tensor, upper: Tensor, norm: str) -> Tensor:
    """The δ of least norm with ⟨normal, δ⟩ ≥ gain and lower ≤ δ ≤ upper; where there is none, the nearest miss."""
    scale = normal.abs().amax(1, keepdim=True).clamp_min(TINY)
    sign, worth, gain = normal.sign(), normal.abs() / scale, gain[:, None].clamp_min(0) / scale
    room = room_along(sign, lower, upper).clamp_min(0)
    if norm == "l1":
        return sign * _greedy(worth, gain, room)
    return sign * _stretched(worth if norm == "l2" else worth.sign(), worth, gain, room)


def _greedy(worth: Tensor, gain: Tensor, room: Tensor) -> Tensor:
    ranked, rooms, order = best_few(worth, room, lambda ranked, rooms: dot(ranked, rooms)[:, None] >= gain, 64)
    gained = (ranked * rooms).cumsum(1)
    wanted = (gain - torch.nn.functional.pad(gained[:, :-1], (1, 0))).clamp_min(0)
    return torch.zeros_like(worth).scatter_(1, order, (wanted / ranked.clamp_min(TINY)).minimum(rooms))


def _stretched(direction: Tensor, worth: Tensor, gain: Tensor, room: Tensor) -> Tensor:
    # The gain of min(t·direction, room) is concave and piecewise linear in t, so Newton's method
    # climbs to the answer without passing it.
    length = torch.zeros_like(gain)
    step = torch.zeros_like(worth)
    slopes = worth * direction
    for _ in range(30):
        missing = (gain - dot(worth, step)[:, None]).clamp_min(0)
        slope = dot(slopes, (room - step).sign())[:, None]
        if bool(((missing <= 1e-5 * gain) | (slope == 0)).all()):
            break
        length = (length + missing / slope.clamp_min(TINY)).clamp_max(1e30)
        step = (length * direction).minimum(room)
    return step
