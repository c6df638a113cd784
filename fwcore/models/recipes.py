"""How each bundled model is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """With "sgd": Nesterov momentum 0.9, and a rate that rises for a fifth of the run, then falls to zero.

    With "adam": PyTorch's defaults and a constant rate.
    """

    epochs: int
    learning_rate: float
    optimiser: str = "sgd"
    weight_decay: float = 5e-4
    batch_size: int = 128
    shift: int = 0  # random translation, in pixels
    flip: bool = False
    bfloat16: bool = False  # only where the hardware has it
    seed: int = 0


@dataclass(frozen=True)
class HeadRecipe:
    """Logistic regression by L-BFGS on a frozen backbone's features of the first training images."""

    images: int
    weight_decay: float
