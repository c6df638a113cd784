"""What the defences and the robust models are worth."""

from functools import partial

import torch

import fwcore
from benchmarks import peers


def defences(device: torch.device) -> None:
    """ResNet-56 under ℓ∞ PGD-20 at 8/255, on the first 100 test images."""
    images, labels = fwcore.load_dataset("cifar10", 100)
    for defence in ("", "/jpeg:75", "/bits:4", "/noise:0.02"):
        found = fwcore.diagnose(
            fwcore.load_model(f"cifar10-resnet56{defence}"), images, labels, eps=8 / 255, device=device
        )
        clean = 1 - found.naive.clean_error.float().mean()
        figures = f"clean {clean:.0%}, naive {found.naive.accuracy:.0%}, adaptive {found.adaptive.accuracy:.0%}"
        print(f"  {defence[1:] or 'none':<11}{figures}; flagged: {', '.join(found.flagged) or 'nothing'}", flush=True)


def robust_models(device: torch.device) -> None:
    """Accuracy under pyautoattack's ℓ∞ APGD-100 with cross-entropy, on the first 1,000 test images."""
    for name, eps in (("mnist-cnn-robust", 0.3), ("cifar10-resnet20-robust", 8 / 255)):
        model = fwcore.load_model(name).to(device)
        images, labels = (part.to(device) for part in fwcore.load_dataset(name.split("-")[0], 1000))
        # The tuned copy gives the same gradients sooner; the model itself judges.
        steered = fwcore.prepare(model, images, device)._tuned
        adversarial = peers.in_batches(partial(peers.apgd_linf, steered, eps=eps), images, labels, 100)
        print(f"  {name:<25}{peers.accuracy(model, adversarial, labels):.1%} at {eps:.4g}", flush=True)
