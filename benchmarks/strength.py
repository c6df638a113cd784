"""`auto` against APGD."""

from functools import cache, partial

import torch
from torch import Tensor

import fwcore
from benchmarks import peers
from benchmarks.report import OUT
from benchmarks.trades import trades_network
from fwcore.models.classifier import Classifier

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
