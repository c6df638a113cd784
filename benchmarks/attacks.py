"""Single attacks on ResNet-56."""

from functools import partial

import torch
from torch import Tensor, nn

import fwcore
from benchmarks import peers
from benchmarks.timing import race


def resnet56(device: torch.device, count: int) -> tuple[nn.Module, Tensor, Tensor]:
    """With images that it gets right, so that we gain nothing by skipping the others."""
    model = fwcore.load_model("cifar10-resnet56").to(device)
    images, labels = (part.to(device) for part in fwcore.load_dataset("cifar10", 2 * count))
    right = torch.cat([model(batch).argmax(1) for batch in images.split(64)]) == labels
    return model, images[right][:count], labels[right][:count]


def active_set(device: torch.device) -> None:
    """AFW and PFW against FW: ℓ1 at 2, 20 steps."""
    model, images, labels = resnet56(device, 64 if device.type == "cpu" else 4096)
    run = partial(fwcore.attack, fwcore.prepare(model, images, device), images, labels, eps=2.0, steps=20)
    results = race({method: partial(run, method=method) for method in ("fw", "afw", "pfw")}, 2)
    for method, (seconds, result) in results.items():
        calls = float(result.gradient_calls.float().mean())
        ratio = seconds / results["fw"][0]
        print(f"  {method:<5}{1000 * seconds / len(images):8.2f} ms an image, {calls:.1f} gradients, {ratio:.2f}× FW")


def l1_strength(device: torch.device) -> None:
    """Accuracy left by ℓ1 attacks at 2 with 25 steps, on the first 300 test images."""
    model = fwcore.load_model("cifar10-resnet56").to(device)
    images, labels = (part.to(device) for part in fwcore.load_dataset("cifar10", 300))
    theirs = peers.in_batches(partial(peers.sparse_l1_descent, model, eps=2.0, steps=25), images, labels, 32)
    print(f"  {'Foolbox SparseL1Descent':<25}{peers.accuracy(model, theirs, labels):.1%}")
    table = fwcore.sweep(model, images, labels, methods=["pgd", "mifgsm", "fw"], eps=2, steps=25, device=device).table()
    for method, accuracy in zip(table.method, table.accuracy, strict=True):
        print(f"  {method:<25}{accuracy:.1%}")
