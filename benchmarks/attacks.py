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


def peer_pgd(
    pgd: peers.Pgd, model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int, size: int
) -> Tensor:
    return peers.in_batches(lambda x, y: pgd(model, x, y, eps, 2.5 * eps / steps, steps), images, labels, size)


def best_batch_sizes(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, int]:
    sizes = (16, 32, 64, 128) if images.is_cpu else (128, 256, 512, 1024, 2048)
    best = {}
    for name, pgd in peers.LINF_PGD.items():
        run = partial(peer_pgd, pgd, model, images[: sizes[-1]], labels[: sizes[-1]], 0.01, 2)
        times = race({str(size): partial(run, size) for size in sizes}, 2)
        best[name] = int(min(times, key=lambda size: times[size][0]))
    return best


def pgd(device: torch.device) -> None:
    """ℓ∞ PGD-20 at 1/255, float32, no early stop. Our time includes tuning the model and judging the result."""
    model, images, labels = resnet56(device, 128 if device.type == "cpu" else 4096)
    eps, steps = 1 / 255, 20
    sizes = best_batch_sizes(model, images, labels)
    rivals = {
        f"{name}, batch {sizes[name]}": partial(peer_pgd, attack, model, images, labels, eps, steps, sizes[name])
        for name, attack in peers.LINF_PGD.items()
    }
    ours = partial(fwcore.attack, model, images, labels, method="pgd", norm="linf", eps=eps, steps=steps, device=device)
    results = race({**rivals, "fwcore": lambda: ours().adversarial}, 3)
    for name, (seconds, adversarial) in results.items():
        left = peers.accuracy(model, adversarial, labels)
        print(f"  {name:<32}{1000 * seconds / len(images):8.2f} ms an image, accuracy left {left:.1%}")
    print(f"  {min(results[name][0] for name in rivals) / results['fwcore'][0]:.2f}× the fastest peer")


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
