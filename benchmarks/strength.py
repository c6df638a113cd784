"""`auto` against APGD."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from unittest.mock import patch

import pandas as pd
import torch
from torch import Tensor

import fwcore
from benchmarks import peers
from benchmarks.report import OUT, publish, strength_chart
from benchmarks.trades import trades_network
from fwcore.attacks.auto import HABITS, Habits
from fwcore.models.classifier import Classifier
from fwcore.names import NORMS, PRECISIONS, format_eps

IMAGES = 1000
# Budgets at which APGD leaves 15 to 92%.
TUNED_ON = {
    "cifar10-resnet56": {"l1": 2.0, "l2": 0.1, "linf": 1 / 255},
    "cifar10-resnet20-robust": {"l1": 8.0, "l2": 0.5, "linf": 8 / 255},
    "mnist-trades": {"l1": 10.0, "l2": 2.5, "linf": 0.33},
    "mnist-cnn-robust": {"l1": 10.0, "l2": 2.0, "linf": 0.3},
}
HELD_OUT = {
    "cifar10-vgg19-slim": {"l1": 2.0, "l2": 0.15, "linf": 1 / 255},
    "mnist-cnn": {"l1": 8.0, "l2": 1.5, "linf": 0.1},
}
CASES = TUNED_ON | HELD_OUT


@cache
def subject(name: str, device: torch.device) -> tuple[Classifier, Tensor, Tensor]:
    images, labels = (part.to(device) for part in fwcore.load_dataset(name.split("-")[0], IMAGES))
    model = trades_network() if name == "mnist-trades" else fwcore.load_model(name)
    return fwcore.prepare(model, images, device), images, labels


def apgd_accuracy(name: str, norm: str, device: torch.device) -> float:
    """Kept on disk, since it takes minutes and does not depend on our attacks."""
    eps = CASES[name][norm]
    kept = OUT / "apgd" / f"{name}-{norm}-{eps:.5f}-{IMAGES}-{device.type}.txt"
    if not kept.exists():
        classifier, images, labels = subject(name, device)
        # The tuned copy gives the same float32 gradients sooner; the model itself judges.
        attack = partial(peers.apgd, classifier.logits, norm=norm, eps=eps)
        adversarial = peers.in_batches(attack, images, labels, classifier.batch_size)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(str(peers.accuracy(classifier.original, adversarial, labels)))
    return float(kept.read_text())


def auto_accuracy(name: str, norm: str, steps: int, device: torch.device, count: int = IMAGES) -> float:
    classifier, images, labels = subject(name, device)
    options = {"method": "auto", "norm": norm, "eps": CASES[name][norm], "steps": steps, "early_stop": True}
    return fwcore.attack(classifier, images[:count], labels[:count], **options).accuracy  # type: ignore[arg-type]


def strength(device: torch.device) -> None:
    """Accuracy left, %, on the first 1,000 test images. APGD has 100 steps of cross-entropy, multi-radius on ℓ1."""
    table = pd.DataFrame(
        {
            "model": name,
            "held out": name in HELD_OUT,
            "norm": norm,
            "eps": format_eps(eps),
            "APGD-100": 100 * apgd_accuracy(name, norm, device),
            **{f"auto-{steps}": 100 * auto_accuracy(name, norm, steps, device) for steps in (50, 100)},
        }
        for name, budgets in CASES.items()
        for norm, eps in budgets.items()
    )
    publish("strength", table, strength_chart(table))
    print(table.groupby(["held out", "norm"]).mean(numeric_only=True).round(1))


ABLATIONS: dict[str, Callable[[Habits], Habits]] = {
    "auto": lambda habits: habits,
    "radius fixed at ε": lambda habits: replace(habits, widest=1),
    "Frank-Wolfe steps only": lambda habits: replace(habits, pull=1, stride=(1, habits.stride[1])),
    "constant step": lambda habits: replace(habits, stride=(sum(habits.stride) / 4,) * 2, pace=(1, 1)),
    "no momentum": lambda habits: replace(habits, momentum=0),
    "hard margin": lambda habits: replace(habits, softness=(1e-4, 1e-4)),
    "never gives up on a rival": lambda habits: replace(habits, steady=-1),
    "ℓ1: two values a vertex": lambda habits: replace(habits, support=(1e-9, 1e-9), first_share=0),
    "ℓ∞: one step for all values": lambda habits: replace(habits, pace=(1, 1)),
}
# Where accuracy falls fastest with ε, as a share of the budgets above.
_STEEP = (
    ("cifar10-resnet56", "linf", 0.5),
    ("cifar10-resnet56", "linf", 1.0),
    ("cifar10-resnet56", "l2", 1.0),
    ("mnist-trades", "linf", 1.0),
)
_ONLY = {"ℓ1": "l1", "ℓ∞": "linf"}


def ablation(device: torch.device) -> None:
    """Accuracy left, %, by auto-50 with one ingredient changed, on the first 500 test images."""
    rows = []
    for (title, change), norm in product(ABLATIONS.items(), NORMS):
        if _ONLY.get(title[:2], norm) == norm:
            with patch.dict(HABITS, {norm: change(HABITS[norm])}):
                left = {name: 100 * auto_accuracy(name, norm, 50, device, 500) for name in TUNED_ON}
            rows.append({"norm": norm, "variant": title, **left, "mean": sum(left.values()) / len(left)})
    publish("ablation", pd.DataFrame(rows).sort_values("norm", kind="stable"))


def _peer_accuracy(name: str, eps: float, seed: int, device: torch.device) -> float:
    classifier, images, labels = subject(name, device)
    torch.manual_seed(seed)
    found = peers.run_pgd(peers.LINF_PGD["torchattacks"], classifier.original, images, labels, eps, 10, 64)
    return peers.accuracy(classifier.original, found, labels)


def precision(device: torch.device) -> None:
    """Accuracy left, %, by PGD-10 steered in each precision, on the first 1,000 test images and two seeds."""
    rows = []
    for name, norm, share in _STEEP:
        run = partial(fwcore.attack, *subject(name, device), method="pgd", norm=norm, steps=10, early_stop=True)
        eps = share * CASES[name][norm]
        left = {p: sum(50 * run(eps=eps, precision=p, seed=seed).accuracy for seed in (0, 1)) for p in PRECISIONS}
        peer = sum(50 * _peer_accuracy(name, eps, seed, device) for seed in (0, 1)) if norm == "linf" else None
        rows.append({"model": name, "norm": norm, "eps": format_eps(eps), "torchattacks": peer, **left})
    publish("precision", pd.DataFrame(rows))
