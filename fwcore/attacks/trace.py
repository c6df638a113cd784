"""What happened at every step of an attack."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from fwcore.attacks.away_steps import OnActiveSet
from fwcore.attacks.method import StepKind
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.search import Iterate
from fwcore.attacks.settings import Settings
from fwcore.names import METHODS


@dataclass(frozen=True)
class Trace:
    """CPU tensors, indexed [step, image]. Row 0 is the start; an image that has stopped repeats its last row."""

    loss: Tensor
    gap: Tensor  # NaN where no gradient was taken, as at the last iterate
    probabilities: Tensor
    step_kind: Tensor  # of the step that led here; a StepKind
    step_size: Tensor
    active_set_size: Tensor
    constant: Tensor  # the penalty constant c of cw and ead; NaN for the others
    atom_weights: Tensor  # [step, image, the step that brought the atom in]; empty without an active set
    gradient_calls: Tensor  # that it took to get here
    seconds: Tensor  # of computing since the start, for the whole batch
    nnz: Tensor
    iterate: Tensor  # the perturbed image

    def __len__(self) -> int:
        return len(self.loss)


def atom_slots(settings: Settings) -> int:
    return settings.steps + 1 if METHODS[settings.method].keeps_atoms else 0


class Recorder:
    """Fills a trace row by row. Written rows never change, so another thread may read `trace()`."""

    def __init__(self, objective: Objective, clean: Evaluation, length: int) -> None:
        count = len(objective)
        self._originals = objective.originals.cpu()
        self._resting = {
            "loss": objective.loss.value(clean.score, objective.targeted).cpu(),
            "gap": torch.full((count,), torch.nan),
            "probabilities": clean.logits.softmax(1).cpu(),
            "step_kind": torch.full((count,), StepKind.NONE),
            "step_size": torch.zeros(count),
            "active_set_size": torch.zeros(count, dtype=torch.long),
            "constant": torch.full((count,), torch.nan),
            "atom_weights": torch.zeros(count, atom_slots(objective.settings)),
            "gradient_calls": torch.zeros(count, dtype=torch.long),
            "seconds": torch.zeros(count),
            "nnz": torch.zeros(count, dtype=torch.long),
            "iterate": self._originals.view(-1, *objective.classifier.shape),
        }
        self._columns = {name: row.new_empty((length, *row.shape)) for name, row in self._resting.items()}
        self._length = 0
        self._fill_to(1)

    def _fill_to(self, length: int) -> None:
        for row in range(self._length, length):
            for name, column in self._columns.items():
                carried = row > 0 and name not in ("gap", "step_kind", "step_size")
                column[row] = column[row - 1] if carried else self._resting[name]
        self._length = max(self._length, length)

    def record(self, now: Iterate, seconds: float) -> None:
        self._fill_to(now.step + 1)
        objective, seen, move = now.method.objective, now.evaluation, now.move
        images = objective.images(move.delta)
        values = {
            "loss": objective.loss.value(seen.score, objective.targeted),
            "probabilities": seen.logits.softmax(1),
            "step_kind": move.kind,
            "step_size": move.size,
            "active_set_size": move.atoms,
            "constant": move.constant,
            "gradient_calls": now.gradient_calls,
            "seconds": torch.tensor(seconds),
            "nnz": (images.flatten(1) != objective.originals).sum(1),
            "iterate": images,
        }
        if isinstance(now.method, OnActiveSet):
            values["atom_weights"] = now.method.active.weights_by_birth(atom_slots(objective.settings))
        if now.gap is not None:
            values["gap"] = (now.gap * seen.log_slope.exp()).clamp_min(0)
        for name, value in values.items():
            self._columns[name][now.step, now.rows.cpu()] = value.cpu()

    def trace(self) -> Trace:
        return Trace(**{field.name: self._columns[field.name][: self._length] for field in fields(Trace)})
