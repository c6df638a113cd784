"""What an attack returns."""

from dataclasses import dataclass

from torch import Tensor

from fwcore.attacks.settings import Settings, check_choice
from fwcore.attacks.trace import Trace
from fwcore.geometry.norms import sizes
from fwcore.names import ALL_NORMS


@dataclass(frozen=True)
class AttackResult:
    """One entry per image in every tensor, on the device that the images came from."""

    original: Tensor
    labels: Tensor
    target: Tensor | None
    adversarial: Tensor
    success: Tensor  # the attack itself brought about the attacker's answer; a clean error is no success
    clean_logits: Tensor
    logits: Tensor
    best_step: Tensor
    flip_step: Tensor  # the first step with the attacker's answer, or -1
    gradient_calls: Tensor
    forward_calls: Tensor  # those behind the gradients included
    stop_reason: Tensor  # a StopReason
    settings: Settings
    device: str
    seconds: float
    defences: tuple[str, ...]  # ours, wherever they sit in the model
    trace: Trace | None = None

    @property
    def delta(self) -> Tensor:
        return self.adversarial - self.original

    @property
    def clean_prediction(self) -> Tensor:
        return self.clean_logits.argmax(1)

    @property
    def prediction(self) -> Tensor:
        return self.logits.argmax(1)

    @property
    def clean_error(self) -> Tensor:
        return self.clean_prediction != self.labels

    @property
    def accuracy(self) -> float:
        """The fraction that is still classified correctly."""
        return int((self.prediction == self.labels).sum()) / len(self.labels)

    @property
    def nnz(self) -> Tensor:
        """Changed values: a colour pixel has three."""
        return (self.delta != 0).flatten(1).sum(1)

    @property
    def changed_pixels(self) -> Tensor:
        return (self.delta != 0).any(1).flatten(1).sum(1)

    def is_met(self, prediction: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Whether other answers for these images, such as another model's, are what the attacker wants."""
        return prediction != self.labels[rows] if self.target is None else prediction == self.target[rows]

    def norm(self, name: str) -> Tensor:
        """The size of each perturbation in "l0", "l1", "l2" or "linf"."""
        check_choice("norm", name, ALL_NORMS)
        return sizes(self.delta.flatten(1), name)
