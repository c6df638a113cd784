"""How each bundled model is trained."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    epochs: int
    learning_rate: float
    optimiser: str = "sgd"  # with Nesterov momentum 0.9; or "adam", with PyTorch's defaults
    one_cycle: bool = True  # the rate rises for a fifth of the run, then falls to zero; otherwise it is constant
    weight_decay: float = 5e-4
    batch_size: int = 128
    shift: int = 0  # random translation, in pixels
    flip: bool = False
    bfloat16: bool = False  # only where the hardware has it
    seed: int = 0
    start_from: str | None = None  # a bundled model of the same shape
    adversary: dict[str, Any] | None = None  # the settings of the attack that perturbs each batch
    ramp: float = 0.0  # the share of the run over which the attack grows to full strength


@dataclass(frozen=True)
class HeadRecipe:
    """Logistic regression by L-BFGS on a frozen backbone's standardised features of the first training images."""

    images: int
    weight_decay: float


# For a model from outside the catalogue, which may already be trained.
FINE_TUNING = Recipe(epochs=5, learning_rate=1e-3, optimiser="adam", weight_decay=0.0, batch_size=64)
