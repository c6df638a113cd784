"""Sensible values of ε, in pixel units, for each model and norm."""

from fwcore.data.datasets import Dataset
from fwcore.models.catalogue import ModelSpec


def _levels(*levels: float) -> tuple[float, ...]:
    return tuple(level / 255 for level in levels)


_COUNTS = (0.0, 1.0, 2.0, 3.0, 5.0, 8.0, 12.0, 20.0, 30.0, 50.0, 100.0)
_LADDERS = {
    ("cifar10", "l1"): (*_levels(0, 8, 16, 32, 64), *map(float, (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128))),
    ("cifar10", "l2"): (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0),
    ("cifar10", "linf"): _levels(0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32),
    ("cifar10", "l0"): _COUNTS,
    ("imagenet", "l0"): _COUNTS,
    ("imagenet", "l1"): (0.0, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 100.0, 150.0, 250.0, 500.0, 1000.0),
    ("imagenet", "l2"): (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0),
    ("imagenet", "linf"): _levels(0, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16),
    ("mnist", "l0"): _COUNTS,
    ("mnist", "l1"): (0.0, 0.1, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 10.0, 12.0, 16.0, 20.0, 30.0, 40.0, 80.0),
    ("mnist", "l2"): (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0),
    ("mnist", "linf"): (0.0, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5),
}
# Large enough for 20 Frank-Wolfe steps to flip the showcase image.
_DEFAULTS = {
    "cifar10": {"l1": 2.0, "l2": 0.5, "linf": 4 / 255},
    "mnist": {"l1": 16.0, "l2": 2.5, "linf": 0.2},
    "imagenet": {"l1": 250.0, "l2": 3.0, "linf": 2 / 255},
    "mnist-logreg": {"l1": 8.0, "l2": 1.5, "linf": 0.1},
    "cifar10-resnet56": {"l1": 3.0, "l2": 0.5, "linf": 4 / 255},
    "cifar10-vgg19-slim": {"l1": 8.0, "l2": 0.75, "linf": 6 / 255},
    "cifar10-resnet20-robust": {"l1": 24.0, "l2": 1.5, "linf": 16 / 255},
    "mnist-cnn-robust": {"l1": 40.0, "l2": 6.0, "linf": 0.4},
    "cifar10-vit-tiny": {"l1": 8.0, "l2": 0.5, "linf": 4 / 255},
    "cifar10-vit": {"l1": 64.0, "l2": 0.5, "linf": 4 / 255},
    "cifar10-vgg19": {"l1": 12.0, "l2": 0.75, "linf": 8 / 255},
}
_USUAL = {
    "cifar10": {"l1": 12.0, "l2": 0.5, "linf": 8 / 255},
    "mnist": {"l1": 10.0, "l2": 2.0, "linf": 0.3},
    "imagenet": {"l1": 250.0, "l2": 2.0, "linf": 4 / 255},
}


def _family(dataset: Dataset) -> str:
    """Whose budgets suit images of this size."""
    channels, height, width = dataset.intake.shape or (3, 224, 224)
    return "imagenet" if height * width > 96**2 else "mnist" if channels == 1 else "cifar10"


def eps_ladder(model: ModelSpec, norm: str) -> tuple[float, ...]:
    return _LADDERS[_family(model.dataset), norm]


def default_eps(model: ModelSpec, norm: str) -> float:
    name = model.arguments.get("model", model.name)  # the app renames a model that it hosts
    return _DEFAULTS.get(name, _DEFAULTS[_family(model.dataset)]).get(norm, 20.0)


def benchmark_eps(dataset: Dataset, norm: str) -> float:
    """The budgets at which robustness is usually reported."""
    return _USUAL[_family(dataset)][norm]
