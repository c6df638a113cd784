"""Carlini and Wagner's attacks for the two norms that have no useful gradient."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fwcore.attacks.method import Move, StepKind
from fwcore.attacks.objective import Evaluation
from fwcore.attacks.penalty import CarliniWagnerL2, PenaltyMethod, cosine
from fwcore.geometry.feasible_set import TINY, rescaled
from fwcore.geometry.norms import shrink, sizes
from fwcore.geometry.ranking import largest


class CarliniWagnerLinf(PenaltyMethod):
    """Minimise c·max(κ − margin, 0) + Σ max(|δᵢ| − τ, 0), and lower τ after each flip."""

    FIRST_RATE, LAST_RATE = 0.5, 0.03  # of τ

    def first_step(self, delta: Tensor, evaluation: Evaluation) -> Move:
        slack = 0.005 * (self.wanted_margin(evaluation.logits) - evaluation.score)
        crossing, _ = self.nearest_boundary(delta, evaluation, self.candidates, "linf", slack)
        self.tau = sizes(crossing, "linf")
        self.smallest = torch.full_like(self.tau, torch.inf)
        # A value passes τ only where c·|gradient| > 1, and gradients are scaled to a mean of 1.
        self.constant = torch.full_like(self.tau, 1e-3)
        self.velocity = torch.zeros_like(delta)
        return Move.plain(crossing, StepKind.BOUNDARY, self.tau)

    def forget_flips(self) -> None:
        self.smallest = torch.full_like(self.smallest, torch.inf)

    def descend(self, delta: Tensor, evaluation: Evaluation, crossed: Tensor, progress: float) -> Move:
        size, change = sizes(delta, "linf"), cosine(0.15, 0.004, progress)
        self.smallest = torch.where(crossed, self.smallest.minimum(size), self.smallest)
        # τ creeps back up while it is too tight, so that one bold cut does not waste the budget.
        relaxed = self.tau * torch.where(self.smallest.isfinite(), 1 + change / 3, 1.15)
        self.tau = torch.where(
            crossed, self.tau.minimum(size) * (1 - change), relaxed.minimum(self.smallest).clamp_max(1)
        )

        # Scaled for each value, as Adam does; the excess over τ then gets a proximal step in the same scale.
        self.velocity = self.velocity.lerp(F.normalize(rescaled(evaluation.gradient), p=1) * delta.shape[1], 0.5)
        rate = cosine(self.FIRST_RATE, self.LAST_RATE, progress) * self.tau[:, None]
        magnitude = self.velocity.abs()
        scale = rate / (magnitude + 0.1 * magnitude.mean(1, keepdim=True)).clamp_min(1e-25)
        moved = delta.addcmul(scale, self.velocity)
        within = moved.clamp(-self.tau[:, None], self.tau[:, None])
        moved = within + shrink(moved - within, scale / self.constant[:, None].clamp_min(TINY))
        return Move.plain(moved.clamp(self.lower, self.upper), StepKind.PENALTY, rate[:, 0])


class CarliniWagnerL0(CarliniWagnerL2):
    """The ℓ2 attack on a shrinking set of values: after each flip, those that helped least are frozen at 0.

    Each set gets its own search over c, which rises until the image flips or the set is given up.
    """

    PATIENCE = 6
    OPENING = 0.25  # of the budget, with every value free
    RATE = 0.15
    LONGEST_MOVE = 0.5

    def first_step(self, delta: Tensor, evaluation: Evaluation) -> Move:
        move = super().first_step(delta, evaluation)
        self.free = torch.ones_like(delta)
        self.fallback, self.fallback_constant = torch.zeros_like(delta), self.constant
        self.usefulness = torch.zeros_like(delta)
        self.share = torch.full_like(self.constant, 0.5)  # of the changed values, to freeze next
        self.failures, self.spared = torch.zeros_like(self.share), torch.zeros_like(self.share)
        return move

    def search_constant(self) -> None:
        pass

    def descend(self, delta: Tensor, evaluation: Evaluation, crossed: Tensor, progress: float) -> Move:
        if progress < self.OPENING:
            return super().descend(delta, evaluation, crossed, progress)
        self.failures = (self.failures + 1) * ~crossed
        given_up = (self.failures >= self.PATIENCE) & self.fallback.any(1)
        self.fallback = torch.where(crossed[:, None], delta, self.fallback)
        self.usefulness = torch.where(crossed[:, None], delta * evaluation.gradient, self.usefulness)
        self.fallback_constant = torch.where(crossed, self.constant, self.fallback_constant)
        changed = sizes(self.fallback, "l0")
        # Once even a single value cannot be frozen, try the next least useful one.
        self.spared = (self.spared + (given_up & (self.share * changed < 2))) * ~crossed % changed.clamp_min(1)
        self.share = (self.share * torch.where(given_up, 0.5, 1 + 0.3 * crossed)).clamp_max(0.5)

        rows = (crossed | given_up).nonzero()[:, 0]
        self.constant = torch.where(crossed | given_up, self.fallback_constant, 2 * self.constant).clamp_max(1e30)
        pull = (self.RATE * self.constant[:, None] * evaluation.gradient).clamp(-self.LONGEST_MOVE, self.LONGEST_MOVE)
        moved = (1 - 2 * self.RATE) * delta + pull
        if len(rows):
            self.free[rows] = self._survivors(rows, changed[rows])
            self.failures[rows], moved[rows] = 0, self.fallback[rows]
        moved = moved.clamp(self.lower, self.upper) * self.free
        return Move.plain(moved, StepKind.PENALTY, torch.full_like(self.constant, self.RATE))

    def _survivors(self, rows: Tensor, changed: Tensor) -> Tensor:
        in_use, spared = self.fallback[rows] != 0, self.spared[rows, None]
        end = spared + (self.share[rows] * changed).floor().clamp_min(1)[:, None]
        count = min(int(end.max()), in_use.shape[1])
        least_useful = largest((-self.usefulness[rows]).masked_fill_(~in_use, -torch.inf), count)
        rank = torch.arange(count, device=rows.device)
        kept = in_use.gather(1, least_useful) & ((rank < spared) | (rank >= end))
        return in_use.scatter_(1, least_useful, kept).to(self.free)
