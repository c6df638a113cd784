"""The one loop that every method runs on."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import torch
from torch import Tensor

from fwcore.attacks.auto import Auto
from fwcore.attacks.away_steps import AwayStepFrankWolfe, PairwiseFrankWolfe
from fwcore.attacks.carlini_wagner import CarliniWagnerL0, CarliniWagnerLinf
from fwcore.attacks.deepfool import DeepFool
from fwcore.attacks.frank_wolfe import FrankWolfe, MomentumFrankWolfe
from fwcore.attacks.method import BoundedMethod, Method, Move
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.penalty import CarliniWagnerL2, ElasticNet
from fwcore.attacks.pixel_search import PixelSearch
from fwcore.attacks.projected import FastGradient, MomentumIterative, ProjectedGradient
from fwcore.attacks.settings import Settings
from fwcore.names import METHODS
from fwcore.per_image import PerImage, dot

METHOD_CLASSES: dict[str, type[Method]] = {
    "fw": FrankWolfe,
    "fwm": MomentumFrankWolfe,
    "afw": AwayStepFrankWolfe,
    "pfw": PairwiseFrankWolfe,
    "auto": Auto,
    "fgsm": FastGradient,
    "bim": ProjectedGradient,
    "pgd": ProjectedGradient,
    "mifgsm": MomentumIterative,
    "cw l2": CarliniWagnerL2,
    "cw linf": CarliniWagnerLinf,
    "cw l0": CarliniWagnerL0,
    "deepfool": DeepFool,
    "ead": ElasticNet,
    "pixels": PixelSearch,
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
    merit: Tensor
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
    method: Method
    move: Move
    evaluation: Evaluation
    step: int
    gradient_calls: Tensor  # that it took to get here
    vertex: Tensor | None = None
    gap: Tensor | None = None  # of the score


def images_in_flight(settings: Settings, values: int) -> int:
    """How many images one search may hold. The model sees them in batches, which stay full as images finish."""
    vectors = 32 + (2 * settings.steps if METHODS[settings.method].keeps_atoms else 2 * (settings.candidates or 0))
    return max(1, min(2000, _VALUES_IN_FLIGHT // (vectors * values)))


def starts_from_clean_gradient(settings: Settings) -> bool:
    """Those with candidates start from their rivals' gradients instead."""
    return not (settings.random_start or settings.candidates)


class Search:
    def __init__(self, objective: Objective, clean: Evaluation, wanted: Tensor, with_gap: bool = False) -> None:
        """Attack the rows in the mask `wanted`. `clean` is at δ = 0, and its gradient is reused."""
        self.objective, self.settings, self.wanted = objective, objective.settings, wanted
        clean = self.clean = objective.evaluation(clean.logits, clean.gradient)  # a sweep's methods differ in loss
        self.with_gap = with_gap or METHODS[self.settings.method].frank_wolfe
        # A random model flips by luck now and then, so stopping there would keep the luck and lose the attack.
        self.early_stop = self.settings.early_stop and not objective.classifier.random
        zeros = torch.zeros_like(objective.classes)
        self.best = Best(
            delta=torch.zeros_like(objective.originals),
            logits=clean.logits.clone(),
            merit=clean.score.clone(),
            met=clean.met.clone(),
            judged=zeros.bool() | objective.classifier.random,
            step=zeros.clone(),
            flip_step=zeros - 1,
            gradient_calls=zeros.clone(),
            stop=torch.where(wanted, StopReason.STEPS, StopReason.NOT_ATTACKED),
        )

    def run(self, last: Literal["score", "judge", "skip"] = "score") -> Iterator[Iterate]:
        """Yield every iterate, with `best` up to date. Steps count on through restarts.

        `last` is for the last iterate: "judge" has the caller's model score it, which saves judging it
        again; "skip" keeps it unseen.
        """
        for restart in range(self.settings.runs):
            rows = (self.wanted & ~(self.best.met & (self.early_stop and restart > 0))).nonzero()[:, 0]
            if len(rows):
                yield from self._climb(self._start(rows, restart), last)

    def _start(self, rows: Tensor, restart: int) -> Iterate:
        settings, objective = self.settings, self.objective.select(rows)
        objective.step = restart * (settings.steps + 1)
        method_class = METHOD_CLASSES.get(f"{settings.method} {settings.norm}") or METHOD_CLASSES[settings.method]
        method = method_class(objective, settings)
        if isinstance(method, BoundedMethod) and (settings.random_start or restart):
            delta = method.region.random_point(objective.generators(restart))
            evaluation = objective.evaluate(delta, with_gradient=True)
        else:
            delta, evaluation = torch.zeros_like(objective.originals), self.clean.select(rows)
        self.best.stop[rows] = StopReason.STEPS
        return Iterate(rows, method, method.start(delta), evaluation, objective.step, self.best.gradient_calls[rows])

    def _climb(self, now: Iterate, last: str) -> Iterator[Iterate]:
        best, draws, steps = self.best, self.objective.draws, now.method.steps
        peaks = torch.full((len(self.wanted), SETTLING_STEPS + 1), -torch.inf, device=now.rows.device)
        for step in range(steps):
            best.gradient_calls[now.rows] += draws * now.method.wants_gradient(step)
            if self.with_gap and isinstance(now.method, BoundedMethod):
                now.vertex = now.method.region.oracle(now.evaluation.gradient)
                now.gap = dot(now.evaluation.gradient, now.vertex - now.move.delta)
            flips = self._remember(now, judged=False)
            yield now
            stop = self._reasons_to_stop(now, step, flips, peaks)
            if stop.any():
                best.stop[now.rows] = stop
                now = now.select((stop == StopReason.STEPS).nonzero()[:, 0])
                if not len(now.rows):
                    return
            method, final = now.method, step == steps - 1
            now.move = method.step(step, now.move.delta, now.evaluation, now.vertex)
            best.gradient_calls[now.rows] += draws * method.gradient_calls(step)
            now.step = method.objective.step = now.step + 1
            now.gradient_calls, now.vertex, now.gap = best.gradient_calls[now.rows], None, None
            if final and last == "skip":
                best.delta[now.rows] = now.move.delta
                return
            if final and last == "judge":
                now.evaluation = method.objective.judge(now.move.delta)
            else:
                now.evaluation = method.objective.evaluate(
                    now.move.delta, not final and method.wants_gradient(step + 1)
                )
        self._remember(now, judged=last == "judge")
        yield now

    def _remember(self, now: Iterate, judged: bool) -> Tensor:
        best, rows = self.best, now.rows
        flips, merit = now.method.rank(now.move.delta, now.evaluation)
        reached = now.evaluation.met if self.settings.minimises_norm else flips
        best.flip_step[rows[reached & (best.flip_step[rows] < 0)]] = now.step
        # A flip beats any loss: with many classes the highest cross-entropy may still be classified right.
        better = torch.where(flips == best.met[rows], merit > best.merit[rows], flips)
        chosen = (better | (self.settings.keep == "last")).nonzero()[:, 0]
        rows = rows[chosen]
        best.delta[rows], best.logits[rows] = now.move.delta[chosen], now.evaluation.logits[chosen]
        best.merit[rows], best.met[rows] = merit[chosen], flips[chosen]
        best.step[rows], best.judged[rows] = now.step, judged
        return flips

    def _reasons_to_stop(self, now: Iterate, step: int, flips: Tensor, peaks: Tensor) -> Tensor:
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
        stop.masked_fill_(torch.as_tensor(now.method.has_converged(seen), device=stop.device), StopReason.GAP)
        stop.masked_fill_(now.method.is_stuck(step, now.move, seen), StopReason.ZERO_GRADIENT)
        stop.masked_fill_((flips & self.early_stop) | now.method.is_done(step, seen), StopReason.FLIPPED)
        return stop

    def judge(self, mask: Tensor) -> None:
        """Have the caller's own model confirm the best iterates in `mask`."""
        best = self.best
        rows = (mask & ~best.judged).nonzero()[:, 0]
        if len(rows):
            verdict = self.objective.select(rows).judge(best.delta[rows])
            best.logits[rows], best.met[rows], best.judged[rows] = verdict.logits, verdict.met, True
