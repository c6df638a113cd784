"""Which classes `auto` aims at: all of them softly, less those that have proved out of reach."""

import torch
from torch import Tensor

from fwcore.attacks.losses import Rivals
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.geometry.feasible_set import TINY, FeasibleSet
from fwcore.models.outputs import tamed
from fwcore.per_image import PerImage, dot

_DOUBT = 3.0  # how far to mistrust a linear forecast, for each unit that the gradient turns


class RivalChoice(PerImage):
    """The first two gradients are of the leading rival alone, which shows whether the model is linear."""

    def __init__(self, objective: Objective, steady: float) -> None:
        """A gradient is steady if it turns by less than `steady`, as 1 − cos, from one step to the next."""
        self.classes, self.steady = objective.classes[:, None], steady
        never = torch.zeros_like(self.classes, dtype=torch.bool)
        self.left = self._all(never.expand(-1, objective.classifier.classes))
        self.aimed_at, self.turn = self.left, never.float() + 1
        self.linear, self.gave_up = never, never
        self.patient = never | objective.targeted | objective.classifier.random  # it never gives up

    def _all(self, like: Tensor) -> Tensor:
        return torch.ones_like(like).scatter_(1, self.classes, False)

    def _leader(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Its margin, and its class."""
        lead, leader = logits.masked_fill(~self.aimed_at, -torch.inf).max(1, keepdim=True)
        return lead - logits.gather(1, self.classes), leader

    def _as_forecast(self, seen: Evaluation) -> Tensor:
        """Whether the last step moved its rival's margin just as the gradient said."""
        margin = seen.logits.gather(1, self.rival) - seen.logits.gather(1, self.classes)
        rounding = 1e-5 * tamed(seen.logits).abs().amax(1, keepdim=True)
        return (margin - self.margin - self.forecast).abs() <= 1e-3 * self.forecast.abs() + rounding

    def is_settled(self, seen: Evaluation) -> Tensor:
        done = ~self.left.any(1, keepdim=True)
        return (done & self._as_forecast(seen) if done.any() else done)[:, 0]

    def observe(self, step: int, seen: Evaluation, turn: Tensor) -> None:
        if step == 0:
            self.spread = tamed(seen.logits).std(1, keepdim=True)
        elif step != 2:  # only two gradients of one loss say how it turns
            self.turn = self.turn.where(self.gave_up, turn)
        if step == 1:
            self.linear = (turn < 1e-5) & self._as_forecast(seen) & ~self.patient
        elif self.linear.any():
            bent = self.linear & ~self._as_forecast(seen)
            self.linear, self.patient = self.linear & ~bent, self.patient | bent
            self.left = self._all(self.left).where(bent, self.left)

    def next(
        self, step: int, delta: Tensor, moved: Tensor, seen: Evaluation, region: FeasibleSet, softness: Tensor
    ) -> Rivals:
        """One vertex settles a rival of a linear model, so it moves on at once."""
        margin, leader = self._leader(seen.logits)
        if step == 0 or self.linear.any():
            self.margin, self.rival, self.forecast = margin, leader, dot(seen.gradient, moved - delta)[:, None]
        self.gave_up = self.linear.clone()
        if len(rows := ((self.turn < self.steady) & ~self.patient & ~self.linear).nonzero()[:, 0]):
            gradient = seen.gradient[rows]
            reach = dot(gradient, region.select(rows).oracle(gradient))[:, None]
            gap = reach - dot(gradient, delta[rows])[:, None]
            self.gave_up[rows] = margin[rows] + gap + _DOUBT * self.turn[rows] * reach < 0
        self.left = self.left.scatter(1, leader, ~self.gave_up)
        none_left = ~self.left.any(1, keepdim=True)
        # With every rival tried, a model that is not linear gets the rest of the budget in one last leg.
        self.patient = self.patient | (none_left & ~self.linear)
        self.aimed_at = self._all(self.left).where(none_left, self.left)
        self.left = self.left.where(self.linear, self.aimed_at)
        if step == 0:
            self.aimed_at = self.aimed_at.where(self.patient, torch.zeros_like(self.left).scatter_(1, leader, True))
        temperature = self.spread * softness.masked_fill(self.linear, 1e-7)
        return Rivals(self.aimed_at, temperature.clamp_min(TINY**0.5))
