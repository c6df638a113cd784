"""Carlini-Wagner, DeepFool and EAD beside Foolbox's and adversarial-library's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from foolbox import attacks as foolbox
from torch import Tensor, nn

import fwcore
from benchmarks.attacks import resnet56
from benchmarks.peers import adv_lib, foolbox_model, in_batches
from benchmarks.timing import timed
from benchmarks.trades import checkpoint, trades_network
from fwcore.geometry.norms import sizes

Attack = Callable[[nn.Module, Tensor, Tensor], Tensor]
ROUNDS, STEPS = 4, 40


class Counting(nn.Module):
    """Counts the images in every backward pass."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.calls = model, 0

    def forward(self, images: Tensor) -> Any:
        logits = self.model(images)
        if logits.requires_grad:
            logits.register_hook(lambda gradient: setattr(self, "calls", self.calls + len(gradient)))
        return logits


def _foolbox(attack: Any) -> Attack:
    return lambda model, images, labels: attack.run(foolbox_model(model, images), images, labels)


def _rivals(rate: float, constant: float) -> dict[tuple[str, str], dict[str, Attack]]:
    """The peers' default rate and c are meant for 10,000 steps, so each model gets ones that suit this budget."""
    search = {"binary_search_steps": ROUNDS, "initial_const": constant, "abort_early": False}
    linf = {"learning_rate": rate, "max_iterations": 10, "initial_const": 0.3, "decrease_factor": 0.7}
    return {
        ("deepfool", "l2"): {
            "Foolbox": _foolbox(foolbox.L2DeepFoolAttack()),
            "adversarial-library": partial(adv_lib.df, steps=50, norm=2),
        },
        ("deepfool", "linf"): {
            "Foolbox": _foolbox(foolbox.LinfDeepFoolAttack()),
            "adversarial-library": partial(adv_lib.df, steps=50, norm=float("inf")),
        },
        ("cw", "l2"): {
            "Foolbox": _foolbox(foolbox.L2CarliniWagnerAttack(steps=STEPS, stepsize=rate, **search)),
            "adversarial-library": partial(
                adv_lib.carlini_wagner_l2, max_iterations=STEPS, learning_rate=rate, **search
            ),
        },
        ("cw", "linf"): {"adversarial-library": partial(adv_lib.carlini_wagner_linf, **linf)},
        ("ead", "l1"): {"Foolbox": _foolbox(foolbox.EADAttack(steps=STEPS, decision_rule="L1", **search))},
    }


def _compare(model: nn.Module, images: Tensor, labels: Tensor, rate: float, constant: float) -> None:
    def report(name: str, norm: str, seconds: float, adversarial: Tensor, calls: float) -> None:
        with torch.no_grad():
            flipped = model(adversarial).argmax(1) != labels
        median = sizes((adversarial - images).flatten(1), norm).where(flipped, torch.inf).median()
        share = flipped.float().mean()
        print(f"      {name:<21}{share:5.0%} flipped, median {median:<8.4g}{calls:6.1f} gradients, {seconds:5.2f} s")

    for (method, norm), rivals in _rivals(rate, constant).items():
        print(f"    {method} {norm}")
        costs = []
        for name, rival in rivals.items():
            counting = Counting(model).eval()
            seconds, adversarial = timed(partial(rival, counting, images, labels))
            costs.append((seconds, counting.calls / len(images)))
            report(name, norm, seconds, adversarial.detach(), costs[-1][1])
        steps = 50 if method == "deepfool" else int(min(calls for _, calls in costs))
        ours = partial(fwcore.attack, method=method, norm=norm, steps=steps, device=images.device)
        seconds, result = timed(partial(ours, model, images, labels))
        report("fwcore", norm, seconds, result.adversarial, float(result.gradient_calls.float().mean()))
        print(f"      {min(costs)[0] / seconds:.2f}× the faster peer", flush=True)


def minimum_norm(device: torch.device) -> None:
    """With no more gradient calls than the thriftier peer. A failure counts as an infinite norm."""
    scale = 1 if device.type == "cpu" else 16
    print("  ResNet-56")
    _compare(*resnet56(device, 32 * scale), rate=0.003, constant=0.1)
    print("  TRADES")
    if not checkpoint().exists():
        print(f"    left out: put the checkpoint at {checkpoint()}")
        return
    model = trades_network().to(device)
    images, labels = (part.to(device) for part in fwcore.load_dataset("mnist", 100 * scale))
    right = model(images).argmax(1) == labels
    _compare(model, images[right], labels[right], rate=0.5, constant=10.0)


def fewest_pixels(device: torch.device) -> None:
    """Changed values on the first 200 test images that ResNet-56 gets right, at 100 gradient calls each."""
    model, images, labels = resnet56(device, 200)
    peer = partial(in_batches, partial(adv_lib.sigma_zero, model, num_steps=100), images, labels, 64)
    peer_seconds, theirs = timed(peer)
    seconds, result = timed(partial(fwcore.fewest_pixels, model, images, labels, steps=100, device=device))
    for name, adversarial, spent in (("sigma_zero", theirs, peer_seconds), ("fwcore", result.adversarial, seconds)):
        flipped = torch.cat([model(batch).argmax(1) for batch in adversarial.split(64)]) != labels
        counts = (adversarial != images).flatten(1).sum(1).float()
        figures = f"{flipped.float().mean():.1%} flipped, mean {counts.mean():.2f}, median {counts.median():.0f}"
        print(f"  {name:<12}{figures}, {spent / len(images):.2f} s an image")
    calls = (float(calls.float().mean()) for calls in (result.gradient_calls, result.forward_calls))
    print("  fwcore used {:.0f} gradient calls and {:.0f} forward calls an image".format(*calls))
