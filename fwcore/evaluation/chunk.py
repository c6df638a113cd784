"""Every cell of a sweep on one chunk of images, doing no work twice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd
import torch
from torch import Tensor

from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.search import Search, starts_from_clean_gradient
from fwcore.attacks.settings import Settings
from fwcore.data.inputs import checked_classes
from fwcore.evaluation.linear import worst_perturbation
from fwcore.evaluation.plan import Plan, Series, Subject
from fwcore.geometry import FEASIBLE_SETS
from fwcore.geometry.norms import sizes
from fwcore.stopwatch import Stopwatch

EXACT = "exact"  # the method name of a linear model's true answer


@dataclass
class _Outcome:
    """One cell's answer for each image."""

    prediction: Tensor
    met: Tensor
    nnz: Tensor
    distance: Tensor
    found_at_eps: Tensor
    gradient_calls: Tensor

    def after(self, smaller: "_Outcome | None") -> "_Outcome":
        """A flip within a smaller ε is a flip within this one, and costs nothing more."""
        if smaller is None:
            return self
        carried = replace(smaller, gradient_calls=torch.zeros_like(smaller.gradient_calls))
        return _Outcome(*(torch.where(smaller.met, getattr(carried, name), new) for name, new in vars(self).items()))


class Chunk:
    def __init__(self, subject: Subject, plan: Plan, start: int, stop: int, tick: Callable[[float], None]) -> None:
        """`tick` is told the fraction done before every batch, and cancels by raising."""
        self._watch, self._fraction = Stopwatch(), 0.0
        self.subject, self.plan, self.start, self.tick = subject, plan, start, tick
        self.images, self.labels = subject.inputs(start, stop), subject.labels[start:stop]
        cells = list(plan.cells())
        self._steps_done = 0
        self._steps_in_all = plan.most_steps(subject.classifier.random)
        started = self._watch.seconds()
        # The gradient at δ = 0 is the same for every ε, and for every method with the same loss.
        sharers = [cell for cell in cells if starts_from_clean_gradient(cell)]
        self.clean = self._objective((sharers or cells)[0]).clean(with_gradient=bool(sharers))
        self._clean_by_loss = {(sharers or cells)[0].loss: self.clean}
        self.clean_prediction = self.clean.logits.argmax(1).cpu()
        self._shared_seconds = (self._watch.seconds() - started) / len(cells)
        attackable = (self.clean_prediction == self.labels).to(self.images.device) & ~self.clean.met
        self.attacked = attackable | plan.independent

    def records(self) -> pd.DataFrame:
        """One row for each image and cell."""
        frames: list[pd.DataFrame] = []
        for series in self.plan.series:
            for run in series.runs(self.subject.classifier.random):
                frames += self._read_off(series, *run) if series.minimises_norm else self._climb(series, run)
        if self.subject.jacobian is not None and self.plan.target is None and self.plan.norm in FEASIBLE_SETS:
            frames += self._exact(self.subject.jacobian)
        return pd.concat(frames, ignore_index=True)

    def _objective(self, settings: Settings) -> Objective:
        classifier, target = self.subject.classifier, self.plan.target
        classes = self.labels
        if target is not None:
            classes = checked_classes("targets", target, len(self.labels), classifier.classes)
        objective = Objective(classifier, self.images, classes, settings, targeted=target is not None)
        objective.before_batch = lambda: self._watch.aside(self.tick, self._fraction)
        return objective

    def _clean_for(self, settings: Settings) -> Evaluation:
        if starts_from_clean_gradient(settings) and settings.loss not in self._clean_by_loss:
            self._clean_by_loss[settings.loss] = self._objective(settings).clean(with_gradient=True)
        return self._clean_by_loss.get(settings.loss, self.clean)

    def _climb(self, series: Series, step_counts: tuple[int, ...]) -> Iterator[pd.DataFrame]:
        smaller: dict[int, _Outcome] = {}
        frames: dict[int, list[pd.DataFrame]] = {steps: [] for steps in step_counts}
        for eps in self.plan.eps:
            settings = series.settings(eps, step_counts[-1])
            wanted = self.attacked
            if smaller:
                wanted = wanted & ~torch.stack([outcome.met for outcome in smaller.values()]).all(0)
            started = self._watch.seconds()
            search = Search(self._objective(settings), self._clean_for(settings), wanted)
            for steps in self._checkpoints(search, step_counts):
                search.judge(wanted & (search.best.met | self.subject.classifier.random))
                best = search.best
                calls = best.gradient_calls.clamp_max(steps * settings.runs * search.objective.draws)
                outcome = self._outcome(search.objective, eps, best.delta, best.logits, calls)
                outcome = outcome.after(smaller.get(steps))
                if not self.plan.independent:
                    smaller[steps] = outcome
                frames[steps].append(self._frame(series.method, steps, eps, outcome, self._watch.seconds() - started))
            self._steps_done += settings.steps
        return chain(*frames.values())

    def _read_off(self, series: Series, steps: int) -> Iterator[pd.DataFrame]:
        """One minimum-norm run gives the whole curve. Its cost is booked to the smallest ε."""
        started = self._watch.seconds()
        settings = series.settings(None, steps)
        search = Search(self._objective(settings), self._clean_for(settings), self.attacked)
        list(self._checkpoints(search, (steps,)))
        search.judge(self.attacked & search.best.met)
        best, smaller = search.best, None
        distance = sizes(best.delta, search.settings.norm)
        for eps in self.plan.eps:
            within = (best.met & (distance <= eps))[:, None]
            calls = best.gradient_calls * (smaller is None)
            outcome = self._outcome(
                search.objective, eps, best.delta * within, best.logits.where(within, self.clean.logits), calls
            )
            smaller = outcome.after(smaller)
            yield self._frame(series.method, steps, eps, smaller, self._watch.seconds() - started)
            started = self._watch.seconds()
        self._steps_done += steps

    def _checkpoints(self, search: Search, step_counts: tuple[int, ...]) -> Iterator[int]:
        """Run the search, pausing at each of the step counts."""
        waiting = list(step_counts)
        for iterate in search.run():
            self._fraction = (self._steps_done + min(iterate.step, step_counts[-1])) / self._steps_in_all
            if len(waiting) > 1 and iterate.step == waiting[0]:
                yield waiting.pop(0)
        yield from waiting

    def _exact(self, jacobian: Tensor) -> Iterator[pd.DataFrame]:
        smaller = None
        for eps in self.plan.eps:
            started = self._watch.seconds()
            settings = self.plan.series[-1].settings(eps, 1)
            objective = self._objective(settings)
            rows = (~(self.clean.met if smaller is None else smaller.met)).nonzero()[:, 0]
            delta, logits = torch.zeros_like(objective.originals), self.clean.logits.clone()
            if len(rows):
                left = objective.select(rows)
                region = FEASIBLE_SETS[settings.norm](left.originals, eps, settings.box)
                delta[rows] = worst_perturbation(jacobian, logits[rows], left.classes, region)
                logits[rows] = left.judge(delta[rows]).logits
            smaller = self._outcome(objective, eps, delta, logits, objective.classes * 0).after(smaller)
            yield self._frame(EXACT, 0, eps, smaller, self._watch.seconds() - started)

    def _outcome(self, objective: Objective, eps: float, delta: Tensor, logits: Tensor, calls: Tensor) -> _Outcome:
        change = objective.images(delta).flatten(1) - objective.originals
        nnz, distance = sizes(change, "l0"), sizes(change, objective.settings.norm)
        found_at = torch.full_like(calls, self.plan.eps.index(eps))
        return _Outcome(logits.argmax(1), objective.is_met(logits), nnz, distance, found_at, calls)

    def _frame(self, method: str, steps: int, eps: float, outcome: _Outcome, seconds: float) -> pd.DataFrame:
        success = (outcome.met & ~self.clean.met).cpu()
        found_at = torch.tensor(self.plan.eps, dtype=torch.float64)[outcome.found_at_eps.cpu()]
        columns = {
            "index": torch.arange(len(self.labels), dtype=torch.int32) + self.start,
            "label": self.labels.int(),
            "clean_prediction": self.clean_prediction.int(),
            "prediction": outcome.prediction.int(),
            "attacked": self.attacked,
            "success": success,
            "found_at_eps": found_at.masked_fill(~success, torch.nan),
            "nnz": outcome.nnz.int(),
            "distance": outcome.distance,
            "gradient_calls": outcome.gradient_calls.int(),
        }
        return pd.DataFrame(
            {"model": self.subject.name, "method": method, "steps": steps, "eps": eps}
            | {name: column.cpu().numpy() for name, column in columns.items()}
            | {"seconds": (seconds + self._shared_seconds) / len(self.labels)}
        )
