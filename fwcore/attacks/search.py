"""The one loop that every method runs on."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from fwcore.attacks.away_steps import AwayStepFrankWolfe, PairwiseFrankWolfe
from fwcore.attacks.frank_wolfe import FrankWolfe, MomentumFrankWolfe
from fwcore.attacks.method import Method, Move
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.projected import FastGradient, MomentumIterative, ProjectedGradient
from fwcore.attacks.settings import Settings
from fwcore.geometry import FEASIBLE_SETS
from fwcore.names import METHODS
from fwcore.per_image import PerImage, dot

METHOD_CLASSES: dict[str, type[Method]] = {
    "fw": FrankWolfe,
    "fwm": MomentumFrankWolfe,
    "afw": AwayStepFrankWolfe,
    "pfw": PairwiseFrankWolfe,
    "fgsm": FastGradient,
    "bim": ProjectedGradient,
    "pgd": ProjectedGradient,
    "mifgsm": MomentumIterative,
}
SETTLING_STEPS = 5
_VALUES_IN_FLIGHT = 1 << 26  # 256 MB of float32


class StopReason(IntEnum):
    STEPS = 0  # it used them all
    NOT_ATTACKED = 1  # the clean image already had the attacker's answer
    FLIPPED = 2
    GAP = 3
    SETTLED = 4
    ZERO_GRADIENT = 5


@dataclass
class Best(PerImage):
    """Each image's best iterate so far, and what it has cost."""

    delta: Tensor
    logits: Tensor
    score: Tensor
    met: Tensor
    judged: Tensor  # whether `logits` came from the caller's own model
    step: Tensor
    flip_step: Tensor  # the first step that met the goal, or -1
    gradient_calls: Tensor
    stop: Tensor


@dataclass
class Iterate(PerImage):
    """The images that are still being attacked, at one step."""

    rows: Tensor
    objective: Objective
    method: Method
    move: Move
    evaluation: Evaluation
    step: int = 0
    vertex: Tensor | None = None
    gap: Tensor | None = None  # of the score


def images_in_flight(settings: Settings, values: int) -> int:
    """How many images one search may hold. The model sees them in batches, which stay full as images finish."""
    vectors = 32 + (2 * settings.steps if settings.method in ("afw", "pfw") else 0)
    return max(1, min(2000, _VALUES_IN_FLIGHT // (vectors * values)))


class Search:
    def __init__(
        self, objective: Objective, settings: Settings, clean: Evaluation, wanted: Tensor, with_gap: bool = False
    ) -> None:
        """Attack the rows in the mask `wanted`. `clean` is at δ = 0, and its gradient is reused."""
        self.objective, self.settings, self.clean, self.wanted = objective, settings.resolved(), clean, wanted
        self.with_gap = with_gap or METHODS[settings.method].frank_wolfe
        zeros = torch.zeros_like(objective.classes)
        self.best = Best(
            delta=torch.zeros_like(objective.originals),
            logits=clean.logits.clone(),
            score=clean.score.clone(),
            met=clean.met.clone(),
            judged=zeros.bool(),
            step=zeros.clone(),
            flip_step=zeros - 1,
            gradient_calls=zeros.clone(),
            stop=torch.where(wanted, StopReason.STEPS, StopReason.NOT_ATTACKED),
        )

    def run(self, judge_last: bool = False) -> Iterator[Iterate]:
        """Yield every iterate, with `best` up to date. Steps count on through restarts.

        With `judge_last` the caller's model scores the last iterate, which saves judging it again.
        """
        settings = self.settings
        for restart in range(settings.restarts):
            rows = (self.wanted & ~(self.best.met & (settings.early_stop and restart > 0))).nonzero()[:, 0]
            if len(rows):
                yield from self._climb(self._start(rows, restart), judge_last)

    def _start(self, rows: Tensor, restart: int) -> Iterate:
        settings, objective = self.settings, self.objective.select(rows)
        region = FEASIBLE_SETS[settings.norm](objective.originals, settings.eps, settings.box)
        method = METHOD_CLASSES[settings.method](region, settings)
        if settings.random_start or restart:
            delta = region.random_point(objective.generators(restart))
            evaluation = objective.evaluate(delta, with_gradient=True)
        else:
            delta, evaluation = torch.zeros_like(objective.originals), self.clean.select(rows)
        self.best.stop[rows] = StopReason.STEPS
        return Iterate(rows, objective, method, method.start(delta), evaluation, restart * (settings.steps + 1))

    def _climb(self, now: Iterate, judge_last: bool) -> Iterator[Iterate]:
        settings = self.settings
        peaks = torch.full((len(self.wanted), SETTLING_STEPS + 1), -torch.inf, device=now.rows.device)
        for step in range(settings.steps):
            self.best.gradient_calls[now.rows] += 1
            if self.with_gap:
                now.vertex = now.method.region.oracle(now.evaluation.gradient)
                now.gap = dot(now.evaluation.gradient, now.vertex - now.move.delta)
            self._remember(now, judged=False)
            yield now
            stop = self._reasons_to_stop(now, step, peaks)
            if stop.any():
                self.best.stop[now.rows] = stop
                now = now.select((stop == StopReason.STEPS).nonzero()[:, 0])
                if not len(now.rows):
                    return
            last = step == settings.steps - 1
            now.move = now.method.step(step, now.move.delta, now.evaluation, now.vertex)
            if last and judge_last:
                now.evaluation = now.objective.judge(now.move.delta)
            else:
                now.evaluation = now.objective.evaluate(now.move.delta, with_gradient=not last)
            now.step, now.vertex, now.gap = now.step + 1, None, None
        self._remember(now, judged=judge_last)
        yield now

    def _remember(self, now: Iterate, judged: bool) -> None:
        best, rows, seen = self.best, now.rows, now.evaluation
        best.flip_step[rows[seen.met & (best.flip_step[rows] < 0)]] = now.step
        # A flip beats any loss: with many classes the highest cross-entropy may still be classified right.
        better = torch.where(seen.met == best.met[rows], seen.score > best.score[rows], seen.met)
        chosen = (better | (self.settings.keep == "last")).nonzero()[:, 0]
        rows = rows[chosen]
        best.delta[rows], best.logits[rows] = now.move.delta[chosen], seen.logits[chosen]
        best.score[rows], best.met[rows] = seen.score[chosen], seen.met[chosen]
        best.step[rows], best.judged[rows] = now.step, judged

    def _reasons_to_stop(self, now: Iterate, step: int, peaks: Tensor) -> Tensor:
        settings, seen = self.settings, now.evaluation
        stop = torch.zeros_like(now.rows)
        if settings.loss_tolerance is not None:
            recent = peaks[now.rows].roll(-1, 1)
            recent[:, -1] = torch.maximum(recent[:, -2], seen.score)
            peaks[now.rows] = recent
            stop.masked_fill_(recent[:, -1] - recent[:, 0] <= settings.loss_tolerance, StopReason.SETTLED)
        if settings.gap_tolerance is not None and now.gap is not None and now.vertex is not None:
            # Relative to the oracle's whole gain, so that the model's scale does not matter.
            stop.masked_fill_(now.gap <= settings.gap_tolerance * dot(seen.gradient, now.vertex), StopReason.GAP)
        if not settings.momentum or step == 0 or settings.gap_tolerance is not None:
            stop.masked_fill_(seen.gradient.abs().amax(1) == 0, StopReason.ZERO_GRADIENT)
        if settings.early_stop:
            stop.masked_fill_(seen.met, StopReason.FLIPPED)
        return stop

    def judge(self, mask: Tensor) -> None:
        """Have the caller's own model confirm the best iterates in `mask`."""
        best = self.best
        rows = (mask & ~best.judged).nonzero()[:, 0]
        if len(rows):
            verdict = self.objective.select(rows).judge(best.delta[rows])
            best.logits[rows], best.score[rows], best.met[rows] = verdict.logits, verdict.score, verdict.met
            best.judged[rows] = True
