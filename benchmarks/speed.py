"""ℓ∞ PGD against the three peers: sweeps, fixed steps and one image."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

import fwcore
from benchmarks import peers
from benchmarks.report import bar_chart, publish
from benchmarks.timing import race, timed
from benchmarks.trades import trades_network
from fwcore.evaluation.paper.reproduce import reproduce
from fwcore.models.catalogue import MODELS, PHOTOS
from fwcore.names import PRECISIONS

Row = dict[str, object]
_SWEEP_EPS = [level / 255 for level in (0.5, 1, 2, 4)]


class UsersCnn(nn.Module):
    """Written as people write them, with functional calls and a view. Its weights are random."""

    def __init__(self) -> None:
        super().__init__()
        widths = (3, 32, 64, 128)
        self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, widths[1:]))
        self.hidden, self.head = nn.Linear(128 * 4 * 4, 256), nn.Linear(256, 10)

    def forward(self, x: Tensor) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = nn.functional.max_pool2d(nn.functional.relu(norm(convolution(x))), 2)
        logits: Tensor = self.head(nn.functional.relu(self.hidden(x.view(x.size(0), -1))))
        return logits


def _untrained(build: Callable[[], nn.Module]) -> nn.Module:
    """Batch norm is fitted to real images, or a deep random network would give one answer for all."""
    torch.manual_seed(0)
    model = build()
    with torch.no_grad():
        for batch in fwcore.load_dataset("cifar10", 40 * 16)[0].split(16):
            model(batch)
    return model.eval().requires_grad_(False)


def _vgg19() -> nn.Module:
    """The published one if it is here; else the slim one with each channel repeated, for its answers at full cost."""
    if not MODELS["cifar10-vgg19"].needs_download:
        return fwcore.load_model("cifar10-vgg19")
    wide, state = MODELS["cifar10-vgg19"].build(), fwcore.load_model("cifar10-vgg19-slim").state_dict()
    for name, like in wide.state_dict().items():
        for axis, size in enumerate(like.shape[:2]):
            copies = size // state[name].shape[axis]
            state[name] = state[name].repeat_interleave(copies, axis) / (copies if axis else 1)
    wide.load_state_dict(state)
    return wide.eval().requires_grad_(False)


def _at_best_batch_size(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Callable[..., Tensor]]:
    most = min(len(images), 256 if images.is_cpu else 2048)
    sizes = {max(1, most >> halvings) for halvings in range(4)}
    rivals: dict[str, Callable[..., Tensor]] = {}
    for name, pgd in peers.LINF_PGD.items():
        trial = partial(peers.run_pgd, pgd, model, images[:most], labels[:most], 0.01, 1)
        times = race({str(size): partial(trial, size) for size in sizes}, 2)
        size = int(min(times, key=lambda size: times[size][0]))
        rivals[f"{name}, batch {size}"] = partial(peers.run_pgd, pgd, model, images, labels, size=size)
    return rivals


def _row(work: str, target: float, images: int, results: dict[str, tuple[float, Sequence[float]]]) -> Row:
    seconds, left = results.pop("fwcore")
    fastest = min(results, key=lambda name: results[name][0])
    peer_seconds, peer_left = results[fastest]
    return {
        "work": work,
        "images": images,
        "fastest peer": fastest,
        "peer ms": 1000 * peer_seconds / images,
        "our ms": 1000 * seconds / images,
        "ratio": peer_seconds / seconds,
        "target": target,
        "peer leaves": " ".join(map("{:.1%}".format, peer_left)),
        "we leave": " ".join(map("{:.1%}".format, left)),
    }


def _sweep(model: nn.Module, images: Tensor, labels: Tensor) -> Row:
    def theirs(attack: Callable[..., Tensor]) -> list[float]:
        return [peers.accuracy(model, attack(eps, 10), labels) for eps in _SWEEP_EPS]

    def ours() -> list[float]:
        sweep = partial(fwcore.sweep, methods="pgd", norm="linf", eps=_SWEEP_EPS, steps=10, device=images.device)
        return list(sweep(model, images, labels).table().accuracy)

    rivals = {name: partial(theirs, attack) for name, attack in _at_best_batch_size(model, images, labels).items()}
    return _row("Sweep, ResNet-56", 5, len(images), race({"fwcore": ours, **rivals}, 1))


def _fixed(
    work: str,
    model: nn.Module,
    images: Tensor,
    eps: float,
    rounds: int,
    target: float = 2,
    prepared: bool = False,
    **own: str,
) -> Row:
    """The labels are the model's answers, so that we gain nothing by skipping its errors.

    All start from the image: on so few, random starts would hide a difference in strength.
    """
    labels = torch.cat([model(batch).argmax(1) for batch in images.split(32)])
    ours = fwcore.prepare(model, images, images.device) if prepared else model
    attacks = _at_best_batch_size(model, images, labels)
    threat = {
        "method": "pgd",
        "norm": "linf",
        "eps": eps,
        "steps": 20,
        "random_start": False,
        "device": images.device,
        **own,
    }
    rivals: dict[str, Callable[[], Tensor]] = {
        name: partial(attack, eps, 20, random=False) for name, attack in attacks.items()
    }
    results = race({"fwcore": lambda: fwcore.attack(ours, images, labels, **threat).adversarial, **rivals}, rounds)  # type: ignore[arg-type]
    judged = {name: (time, [peers.accuracy(model, found, labels)]) for name, (time, found) in results.items()}
    return _row(work, target, len(images), dict(judged))


def first_call(rival: str, device: str) -> None:
    """Run in a process of its own, so that nothing is warm."""
    model, (image, label) = fwcore.load_model("cifar10-resnet56").to(device), fwcore.load_dataset("cifar10", 1)
    image, label = image.to(device), label.to(device)
    ours = partial(fwcore.attack, model, image, label, method="pgd", norm="linf", eps=1 / 255, steps=20, device=device)
    print(
        timed(
            ours
            if rival == "fwcore"
            else partial(peers.run_pgd, peers.LINF_PGD[rival], model, image, label, 1 / 255, 20, 1)
        )[0]
    )


def _first_calls(device: torch.device, target: float) -> Row:
    def seconds(rival: str) -> float:
        code = f"from benchmarks.speed import first_call; first_call({rival!r}, {str(device)!r})"
        return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(2))

    return _row("One image, first call", target, 1, {name: (seconds(name), []) for name in ("fwcore", *peers.LINF_PGD)})


def _rows(device: torch.device) -> Iterator[Row]:
    scale, single = (1, 2) if device.type == "cpu" else (16, 4)
    images, labels = (part.to(device) for part in fwcore.load_dataset("cifar10", 512 * scale))
    digits = fwcore.load_dataset("mnist", 512 * scale)[0].to(device)
    resnet = fwcore.load_model("cifar10-resnet56").to(device)
    yield _sweep(resnet, images, labels)
    yield _fixed("ResNet-56", resnet, images[: 128 * scale], 1 / 255, 2)
    yield _fixed("VGG-19", _vgg19().to(device), images[: 256 * scale], 1 / 255, 1)
    yield _fixed("ViT-Ti", fwcore.load_model("cifar10-vit-tiny").to(device), images[: 32 * scale], 0.5 / 255, 1)
    yield _fixed("A user's CNN", _untrained(UsersCnn).to(device), images, 1 / 255, 2)
    yield _fixed("TRADES CNN", trades_network().to(device), digits, 0.3, 2)
    yield _fixed("mnist-cnn", fwcore.load_model("mnist-cnn").to(device), digits, 0.1, 3)
    photographs = PHOTOS.read()[0].repeat(2 * scale, 1, 1, 1).to(device)
    for name in ("timm:resnet18.a1_in1k", "timm:resnet50.a1_in1k"):
        yield _fixed(MODELS[name].title, fwcore.load_model(name).to(device), photographs, 0.1 / 255, 1)
    yield _fixed("One image", resnet, images[:1], 1 / 255, 10, single)
    yield _fixed("One image, prepared model", resnet, images[:1], 1 / 255, 10, single, prepared=True)
    yield _first_calls(device, single)
    other = "float32" if device.type == "cpu" else "bfloat16"
    yield _fixed(f"ResNet-56 in {other}", resnet, images[: 128 * scale], 1 / 255, 1, precision=other)


def speed(device: torch.device) -> None:
    """PGD-10 at four ε for the sweep, else PGD-20 with no early stop. Our times include tuning and judging."""
    table = pd.DataFrame(_rows(device))
    publish("speed", table, bar_chart(table.set_index("work").ratio, table.target, "Speed, against the fastest peer"))


def paper_times(device: torch.device) -> None:
    """On an H100, FW (10) on ResNet-56 should take 0.2 ms an image, and all of Table 5 60 s. A CPU takes 256 images."""
    count = 256 if device.type == "cpu" else 10_000
    model, (images, labels) = fwcore.load_model("cifar10-resnet56"), fwcore.load_dataset("cifar10", count)
    for precision in PRECISIONS:
        run = partial(fwcore.attack, model, images, labels, eps=64 / 255, steps=10, precision=precision, device=device)
        print(f"  FW (10) in {precision:<9}{1000 * timed(run)[0] / count:8.3f} ms an image")
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(partial(reproduce, "table5", Path(folder), count, device))
    print(f"  Table 5 on {count:,} images in {seconds:.0f} s")
