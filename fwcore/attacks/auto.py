"""`auto`: Frank-Wolfe steps that may overshoot and be projected back, with every setting adapted to each image."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fwcore.attacks.method import BoundedMethod, Move, StepKind
from fwcore.attacks.objective import Evaluation
from fwcore.attacks.rival_choice import RivalChoice
from fwcore.geometry import FEASIBLE_SETS
from fwcore.geometry.feasible_set import room_along, unit_rows
from fwcore.geometry.l1 import top_signs
from fwcore.per_image import dot


@dataclass(frozen=True, kw_only=True)
class Habits:
    """Chosen on training images. A pair runs from the start of a leg to its end, unless it says otherwise."""

    stride: tuple[float, float]  # η in δ ← (1 − γ)δ + ηv
    pull: float  # γ/η: 1 gives a Frank-Wolfe step, and 0 a projected one
    momentum: float
    softness: tuple[float, float]  # the temperature over the rivals, against the spread of the clean logits
    widest: float  # the largest radius, in ε
    wide_for: float  # the share of a leg after which the radius is ε
    widen: tuple[float, float]  # the radius's factor at a step with no flip: before the first one, and after it
    narrow: float  # and at a step with a flip
    steady: float = 0.15
    pace: tuple[float, float] = (1.0, 1.0)  # ℓ∞: the factor on a value's own step when it turns round, and when not
    support: tuple[float, float] = (1.0, 1.0)  # ℓ1: the values in a vertex, against those in δ
    first_share: float = 0.1  # ℓ1: those in a leg's first vertex, against all


HABITS = {
    "l1": Habits(
        stride=(1.4, 0.03),
        pull=0.08,
        momentum=0.45,
        softness=(0.27, 0.1),
        widest=12,
        wide_for=0.53,
        widen=(1.7, 1.15),
        narrow=0.88,
        support=(0.7, 0.53),
    ),
    "l2": Habits(
        stride=(1.75, 0.012),
        pull=0.04,
        momentum=0.47,
        softness=(0.35, 0.12),
        widest=4.5,
        wide_for=0.55,
        widen=(1.6, 1.15),
        narrow=0.83,
    ),
    "linf": Habits(
        stride=(3.2, 0.027),
        pull=0,
        momentum=0.28,
        softness=(0.4, 0.12),
        widest=2,
        wide_for=0.37,
        widen=(1.3, 1.05),
        narrow=0.93,
        pace=(0.87, 1.15),
    ),
}
_BLIND_TRIES = 5
_COARSE_FOR = 0.6  # the share of the budget that bfloat16 may steer; the last, short steps need better


class Auto(BoundedMethod):
    """The budget is spent in legs. Each opens with a full step to a vertex, and runs until it is hopeless."""

    def start(self, delta: Tensor) -> Move:
        self.habits = HABITS[self.settings.norm]
        self.choice = RivalChoice(self.objective, self.habits.steady)
        zero = delta.new_zeros(len(delta), 1)
        self.radius, self.has_flipped = self.region.eps, zero.bool()
        self.leg_start, self.blind_tries = zero, zero
        self.heading, self.velocity, self.signs, self.pace = zero, zero, zero, zero
        return super().start(delta)

    def rank(self, delta: Tensor, evaluation: Evaluation) -> tuple[Tensor, Tensor]:
        inside = self.objective.may_win
        return evaluation.met & inside, evaluation.score.masked_fill(~inside, -torch.inf)

    def is_stuck(self, step: int, move: Move, evaluation: Evaluation) -> Tensor:
        tried = self.blind_tries[:, 0] >= min(_BLIND_TRIES, self.steps - 1)
        return tried & super().is_stuck(step, move, evaluation) if tried.any() else tried

    def has_converged(self, evaluation: Evaluation) -> Tensor:
        return self.choice.is_settled(evaluation)

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        habits, choice, objective = self.habits, self.choice, self.objective
        heading = unit_rows(evaluation.gradient)
        choice.observe(step, evaluation, 1 - dot(heading, self.heading)[:, None])
        self.heading, self.leg_start = heading, self.leg_start.masked_fill(choice.gave_up, step)
        opening, length = (self.leg_start == step) | choice.linear, self.steps - self.leg_start
        progress = (step - self.leg_start) / length

        daring, memory = _temper(heading) if self.settings.norm == "linf" else [torch.ones_like(progress)] * 2
        self._resize(evaluation.met[:, None], progress + 1 / length, opening, daring)
        ball = FEASIBLE_SETS[self.settings.norm](objective.originals, self.radius, self.settings.box)
        fade = (1 + (math.pi * progress).cos()) / 2
        stride = (habits.stride[1] + (habits.stride[0] - habits.stride[1]) * fade) * (0.55 + 0.45 * daring)
        stride = stride.masked_fill(opening, 1)
        kept = (1 - habits.pull * stride).masked_fill(opening, 0)
        self.velocity = heading.addcmul(self.velocity, habits.momentum * memory * ~opening)
        moved = ball.project((kept * delta).addcmul_(stride * self.radius, self._vertex(delta, opening, progress)))

        if len(rows := choice.linear.nonzero()[:, 0]):
            moved[rows] = self.region.select(rows).oracle(heading[rows])
        blind = dot(heading, heading)[:, None] == 0
        self.blind_tries = (self.blind_tries + 1) * blind
        if len(rows := blind.nonzero()[:, 0]):
            moved[rows] = ball.select(rows).random_point(objective.select(rows).generators(step))
        objective.rivals = choice.next(step, delta, moved, evaluation, self.region, _between(habits.softness, progress))
        objective.coarse = objective.coarse and step < _COARSE_FOR * self.steps
        objective.may_win = (self.radius <= self.region.eps)[:, 0]
        kind = torch.where(opening, StepKind.FRANK_WOLFE, StepKind.PROJECTED).masked_fill(blind, StepKind.NONE)
        return replace(Move.plain(moved, StepKind.NONE, stride[:, 0]), kind=kind[:, 0])

    def _resize(self, flipped: Tensor, progress: Tensor, opening: Tensor, daring: Tensor) -> None:
        """Follow the decision boundary inwards: there the gradient says much, even on a robust model."""
        habits, eps = self.habits, self.region.eps
        self.has_flipped = self.has_flipped | flipped
        widening = torch.where(self.has_flipped, habits.widen[1], habits.widen[0]) ** (0.12 + 0.88 * daring)
        factor = widening.masked_fill(flipped, habits.narrow)
        widest = eps * (1 + (habits.widest - 1) * (1 - progress / habits.wide_for).clamp_min(0))
        self.radius = eps.where(opening, (self.radius * factor).clamp(eps, widest))

    def _vertex(self, delta: Tensor, opening: Tensor, progress: Tensor) -> Tensor:
        """The unit ball's oracle, asked about the averaged gradient of the values that can still move."""
        habits, norm, values = self.habits, self.settings.norm, delta.shape[1]
        before, self.signs = self.signs, self.velocity.sign()
        if norm == "linf":
            factor = (self.signs * before).mul_((habits.pace[1] - habits.pace[0]) / 2).add_(sum(habits.pace) / 2)
            self.pace = factor.mul_(self.pace).add_(opening.float()).clamp_max_(1)
            return self.signs * self.pace
        useful = self.velocity
        if self.settings.box:
            image = self.objective.originals.addcmul(delta, (~opening).float())
            useful = useful * room_along(self.signs, -image, 1 - image).gt_(1e-6)
        if norm == "l2":
            return unit_rows(useful)
        count = delta.sign().abs_().sum(1, keepdim=True) * _between(habits.support, progress)
        count = count.masked_fill(opening, habits.first_share * values).clamp(2, values / 4).ceil()
        return top_signs(useful, count)


def _temper(heading: Tensor) -> tuple[Tensor, Tensor]:
    """How bold to be and how much momentum to keep, from 1 for an even gradient to 0 for a spiky one.

    A sign step treats all values alike, so past spikes would drown the present gradient. Yet where a handful of
    values hold nearly all of it, the others do better with a little memory.
    """
    evenness = heading.abs().sum(1, keepdim=True).square() / heading.shape[1]  # 0.64 for Gaussian noise
    daring = (6 * evenness - 1).clamp(0, 1)
    return daring, daring.masked_fill(evenness < 0.06, 0.2)


def _between(ends: tuple[float, float], progress: Tensor) -> Tensor:
    return ends[0] * torch.pow(ends[1] / ends[0], progress)
