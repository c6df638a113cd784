"""What the defences are worth."""

import torch

import fwcore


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
