"""The peers' attacks behind one signature."""

import sys
from collections.abc import Callable
from unittest.mock import MagicMock

import foolbox
import torch
import torchattacks
from pyautoattack.autopgd_base import APGDAttack
from torch import Tensor, nn

sys.modules["visdom"] = MagicMock()  # adv_lib imports it only for plotting

from adv_lib import attacks as adv_lib  # noqa: E402

__all__ = ["adv_lib"]

Pgd = Callable[[nn.Module, Tensor, Tensor, float, float, int, bool], Tensor]  # ε, step size, steps, random start


def foolbox_model(model: nn.Module, images: Tensor) -> object:
    return foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)


def _torchattacks(
    model: nn.Module, images: Tensor, labels: Tensor, eps: float, size: float, steps: int, random: bool
) -> Tensor:
    return torch.as_tensor(torchattacks.PGD(model, eps, size, steps, random)(images, labels))


def _foolbox(
    model: nn.Module, images: Tensor, labels: Tensor, eps: float, size: float, steps: int, random: bool
) -> Tensor:
    attack = foolbox.attacks.LinfPGD(abs_stepsize=size, steps=steps, random_start=random)
    return torch.as_tensor(attack.run(foolbox_model(model, images), images, labels, epsilon=eps))


def _adv_lib(
    model: nn.Module, images: Tensor, labels: Tensor, eps: float, size: float, steps: int, random: bool
) -> Tensor:
    return torch.as_tensor(
        adv_lib.pgd_linf(model, images, labels, eps, steps=steps, absolute_step_size=size, random_init=random)
    )


LINF_PGD: dict[str, Pgd] = {"torchattacks": _torchattacks, "Foolbox": _foolbox, "adversarial-library": _adv_lib}


def run_pgd(
    pgd: Pgd, model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int, size: int, random: bool = True
) -> Tensor:
    """In batches of `size`, with our default step."""
    return in_batches(lambda x, y: pgd(model, x, y, eps, 2.5 * eps / steps, steps, random), images, labels, size)


def sparse_l1_descent(model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    attack = foolbox.attacks.SparseL1DescentAttack(steps=steps)
    return torch.as_tensor(attack(foolbox_model(model, images), images, labels, epsilons=eps)[1])


def apgd(model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, norm: str, eps: float) -> Tensor:
    """100 steps on cross-entropy, with multi-radius on ℓ1."""
    attack = APGDAttack(model, 100, norm.capitalize(), eps=eps, device=images.device, use_largereps=norm == "l1")
    return torch.as_tensor(attack.perturb(images, labels))


def in_batches(attack: Callable[[Tensor, Tensor], Tensor], images: Tensor, labels: Tensor, size: int) -> Tensor:
    return torch.cat([attack(*batch).detach() for batch in zip(images.split(size), labels.split(size), strict=True)])


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    predictions = torch.cat([model(batch).argmax(1) for batch in images.split(32)])
    return float((predictions == labels).float().mean())
