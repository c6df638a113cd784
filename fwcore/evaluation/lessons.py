"""Attacks small enough to draw, run by the same code as the real ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fwcore.attacks.api import attack
from fwcore.attacks.result import AttackResult
from fwcore.attacks.trace import Trace
from fwcore.geometry import FEASIBLE_SETS, FeasibleSet
from fwcore.models.classifier import Classifier

PLAYGROUND_STEPS = 15


class _Landscape(nn.Module):
    """A two-class model whose margin is `height`, lowered so that nothing ever flips."""

    def __init__(self, height: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.height = height

    def forward(self, images: Tensor) -> Tensor:
        height = self.height(images.flatten(1))
        return torch.stack([torch.full_like(height, 10.0), height], 1)


@dataclass(frozen=True)
class Step:
    """Everything in one step's formula, as points of the pixel square."""

    point: Tensor
    gradient: Tensor
    aim: Tensor  # Frank-Wolfe's vertex, or where PGD lands before it is projected
    following: Tensor
    size: float
    kind: int
    away: bool  # whether a step that is not Frank-Wolfe's own moves away from an atom, rather than between two


@dataclass(frozen=True)
class Playground:
    """An image of two pixels, and a loss with one peak."""

    image: tuple[float, float]
    peak: tuple[float, float]
    norm: str
    eps: float

    def loss(self, points: Tensor) -> Tensor:
        return -(points - torch.tensor(self.peak)).square().sum(-1)

    def _region(self, count: int = 1, box: bool = True) -> FeasibleSet:
        return FEASIBLE_SETS[self.norm](torch.tensor(self.image).expand(count, 2), self.eps, box)

    def outline(self, box: bool) -> Tensor:
        """The set's boundary, traced by asking the oracle about every direction."""
        angles = (torch.arange(181) + 0.5) * 2 * math.pi / 180
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        return torch.tensor(self.image) + self._region(len(angles), box).oracle(directions)

    def steps(self, method: str) -> list[Step]:
        image = torch.tensor(self.image)
        # Frank-Wolfe starts with half a step, so that the start keeps some weight for away steps to remove.
        options = {"step_size": 0.6 * self.eps, "step_rule": "constant"} if method == "bim" else {"step_size": 0.5}
        trace = _traced(
            self.loss, image, method=method, norm=self.norm, eps=self.eps, steps=PLAYGROUND_STEPS, **options
        )
        points, region, steps = trace.iterate.flatten(1), self._region(), []
        for k, point in enumerate(points):
            gradient, last = torch.func.grad(self.loss)(point)[None], k == len(points) - 1
            size = 0.0 if last else float(trace.step_size[k + 1])
            ascent = region.steepest(gradient, (point - image)[None], 0.5)[0]
            aim = point + size * ascent if method == "bim" else image + region.oracle(gradient)[0]
            steps.append(
                Step(
                    point,
                    gradient[0],
                    aim,
                    points[k + (not last)],
                    size,
                    0 if last else int(trace.step_kind[k + 1]),
                    method == "afw",
                )
            )
        return steps


def _traced(height: Callable[[Tensor], Tensor], image: Tensor, **options: object) -> Trace:
    run: Callable[..., AttackResult] = attack
    trace = run(
        _Landscape(height), image.view(1, 1, 1, -1), 0, loss="margin", keep="last", trace=True, device="cpu", **options
    ).trace
    assert trace is not None
    return trace


def fgsm_example(image: list[float], gradient: list[float], eps: float) -> list[float]:
    slope = torch.tensor(gradient)
    return (
        _traced(lambda x: x @ slope.sign(), torch.tensor(image), method="fgsm", norm="linf", eps=eps)
        .iterate[-1]
        .flatten()
        .tolist()
    )


def pgd_example(
    image: list[float], signs: list[list[float]], eps: float, size: float
) -> list[tuple[list[float], list[float]]]:
    """For each step's gradient signs: the point after the step, and after the projection."""
    original = torch.tensor([image])
    region, delta, steps = FEASIBLE_SETS["linf"](original, eps), torch.zeros_like(original), []
    for sign in signs:
        moved = delta + size * region.steepest(torch.tensor([sign], dtype=torch.float32), delta, 1.0)
        delta = region.project(moved)
        steps.append(((original + moved)[0].tolist(), (original + delta)[0].tolist()))
    return steps


@dataclass(frozen=True)
class Slice:
    along: Tensor  # in multiples of the attack's δ
    across: Tensor
    predictions: Tensor  # [across, along]


def decision_slice(classifier: Classifier, result: AttackResult, heartbeat: Callable[[], None]) -> Slice:
    """The model's answers on the plane through the image, spanned by δ and a random direction just as long."""
    delta = result.delta[0].flatten()
    other = torch.randn(delta.shape, generator=torch.Generator().manual_seed(result.settings.seed))
    other -= (other @ delta) / delta.square().sum().clamp_min(1e-30) * delta
    other *= delta.norm() / other.norm()
    along, across = torch.linspace(-1, 2, 31), torch.linspace(-6, 6, 17)
    rows = []
    for offset in across:
        heartbeat()
        images = (result.original.flatten(1) + along[:, None] * delta + offset * other).clamp(0, 1)
        rows.append(classifier.judge(images.view(-1, *classifier.shape).to(classifier.device)).argmax(1).cpu())
    return Slice(along, across, torch.stack(rows))
