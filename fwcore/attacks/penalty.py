"""Carlini-Wagner ℓ2 and EAD: minimise ‖δ‖² + β‖δ‖₁ + c·max(κ − margin, 0), with a binary search over c."""

import math

import torch
from torch import Tensor

from fwcore.attacks.method import Move, StepKind
from fwcore.attacks.minimum_norm import MinimumNormMethod
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.settings import EXACT_LAST_STEPS, Settings
from fwcore.geometry.feasible_set import TINY, room_along
from fwcore.geometry.norms import shrink, sizes
from fwcore.per_image import dot


class PenaltyMethod(MinimumNormMethod):
    """`steps` is the whole budget of gradient calls, shared between the rounds of the search over c.

    The first step linearises the likeliest rivals, as DeepFool does. That picks the boundary to aim
    for and gives c its scale, so the search needs no hand-set range.
    """

    constant: Tensor
    low: Tensor
    high: Tensor
    flipped_this_round: Tensor

    def __init__(self, objective: Objective, settings: Settings) -> None:
        super().__init__(objective, settings)
        self.candidates = 1 if objective.targeted else min(self.candidates, 1 + settings.steps // 10)
        self.steps = settings.steps - self.candidates + 1
        self.round_length = max(1, math.ceil((self.steps - 1) / (settings.searches or 1)))
        # bfloat16 may steer the early steps. It blurs the boundary, so only later iterates can be the result.
        self.last_coarse_step = self.steps - max(EXACT_LAST_STEPS, self.steps // 6) if objective.may_be_coarse else 0
        objective.may_win = torch.zeros_like(objective.may_win)

    def rank(self, delta: Tensor, evaluation: Evaluation) -> tuple[Tensor, Tensor]:
        flips, merit = super().rank(delta, evaluation)
        return (flips & False, merit - torch.inf) if self.objective.coarse else (flips, merit)

    def forget_flips(self) -> None:
        """Those seen so far were coarse, and may not have been flips."""
        raise NotImplementedError

    def wants_gradient(self, step: int) -> bool:
        return step > 0

    def gradient_calls(self, step: int) -> int:
        return 0 if step else self.candidates

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        if step == 0:
            move = self.first_step(delta, evaluation)
            self.low, self.high = torch.zeros_like(self.constant), torch.full_like(self.constant, torch.inf)
            self.flipped_this_round = torch.zeros_like(evaluation.met)
        else:
            crossed, place = self.crossed(evaluation), (step - 1) % self.round_length
            # Early in a round the iterate still owes more to the last c than to this one.
            self.flipped_this_round = self.flipped_this_round | (crossed & (2 * place >= self.round_length - 1))
            if place == self.round_length - 1:
                self.search_constant()
            move = self.descend(delta, evaluation, crossed, step / self.steps)
        move.constant = self.constant
        if 0 < step == self.last_coarse_step:
            self.forget_flips()
        self.objective.coarse = step < self.last_coarse_step
        return move

    def search_constant(self) -> None:
        """Triple c until a round flips the image, then bisect."""
        flipped = self.flipped_this_round
        self.high = torch.where(flipped, self.constant, self.high)
        self.low = torch.where(flipped, self.low, self.constant)
        self.constant = torch.where(
            self.high.isfinite(), (self.low + self.high) / 2, (3 * self.constant).clamp_max(1e30)
        )
        self.flipped_this_round = torch.zeros_like(flipped)

    def first_step(self, delta: Tensor, evaluation: Evaluation) -> Move:
        raise NotImplementedError

    def descend(self, delta: Tensor, evaluation: Evaluation, crossed: Tensor, progress: float) -> Move:
        raise NotImplementedError


def cosine(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


class CarliniWagnerL2(PenaltyMethod):
    """Proximal gradient steps, clipped to the box. With β > 0 the proximal step is EAD's shrinkage."""

    FIRST_RATE, LAST_RATE = 0.1, 0.004
    HEADROOM = 1.5

    def first_step(self, delta: Tensor, evaluation: Evaluation) -> Move:
        slack = 0.005 * (self.wanted_margin(evaluation.logits) - evaluation.score)
        norm = "l1" if self.settings.beta else "l2"
        crossing, normal = self.nearest_boundary(delta, evaluation, self.candidates, norm, slack)
        # The c whose minimiser just crosses that boundary, were the model linear.
        needed, scale = dot(normal, crossing), 1 / normal.abs().amax(1).clamp_min(1e-25)
        exponent = torch.zeros_like(scale)
        for width in 16 * 0.5 ** torch.arange(11):
            reached = dot(normal, self.proximal((scale * 2**exponent / 2)[:, None] * normal, 0.5)) >= needed
            exponent = exponent + torch.where(reached, -width, width).to(exponent)
        self.constant = (self.HEADROOM * scale * 2**exponent).clamp(TINY, 1e30)
        self.ever_crossed = torch.zeros_like(evaluation.met)
        self.trust = torch.full_like(scale, 3.0)
        return Move.plain(crossing, StepKind.BOUNDARY, self.cost(crossing))

    def forget_flips(self) -> None:
        self.ever_crossed = torch.zeros_like(self.ever_crossed)

    def balancing_constant(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """The c at which the margin pulls as hard as the norm."""
        sign, beta = gradient.sign(), self.settings.beta
        movable = gradient * room_along(sign, self.lower - delta, self.upper - delta).sign()
        norm = "linf" if beta else "l2"
        return (2 * sizes(delta, norm) + (beta or 0)) / sizes(movable, norm).clamp_min(1e-25)

    def proximal(self, point: Tensor, rate: float) -> Tensor:
        beta = self.settings.beta
        return (shrink(point, rate * beta) if beta else point).clamp(self.lower, self.upper)

    def descend(self, delta: Tensor, evaluation: Evaluation, crossed: Tensor, progress: float) -> Move:
        rate = cosine(self.FIRST_RATE, self.LAST_RATE, progress)
        # Until the first flip there is nothing to bisect, so c rises at every step.
        self.ever_crossed = self.ever_crossed | crossed
        self.constant = torch.where(self.ever_crossed, self.constant, 1.5 * self.constant).clamp_max(1e30)
        # A trust region: near a robust model's boundary the gradient soars, and would throw δ far past it.
        self.trust = (self.trust * torch.where(crossed, 0.5, 1.4)).clamp(2, 1e3)
        constant = self.constant.minimum(self.trust * self.balancing_constant(delta, evaluation.gradient))
        pull = (rate * constant * ~crossed)[:, None]
        moved = self.proximal(((1 - 2 * rate) * delta).addcmul_(pull, evaluation.gradient), rate)
        return Move.plain(moved, StepKind.PENALTY, torch.full_like(self.constant, rate))


class ElasticNet(CarliniWagnerL2):
    def cost(self, delta: Tensor) -> Tensor:
        """The decision rule: the least ℓ1 norm, or the least elastic-net distance."""
        l1 = super().cost(delta)
        return l1 if self.settings.rule == "l1" else (self.settings.beta or 0.0) * l1 + dot(delta, delta)
