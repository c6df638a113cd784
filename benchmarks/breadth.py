"""Every method in every norm at three image sizes, and the exports."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import torch
from torch import Tensor

import fwcore
from benchmarks.report import publish
from benchmarks.timing import timed
from fwcore.data.image_files import png
from fwcore.evaluation.budgets import default_eps
from fwcore.figures import takeaways
from fwcore.models.catalogue import MODELS, ModelSpec
from fwcore.models.classifier import Classifier
from fwcore.names import METHODS

_COUNTS = {"mnist-cnn": 256, "cifar10-resnet56": 48, "timm:resnet18.a1_in1k": 2}


class _Timed(Classifier):
    """Every pass of the model goes through `in_batches`."""

    seconds = 0.0

    def in_batches(self, function: Callable[[slice], tuple[Tensor, ...]], count: int) -> tuple[Tensor, ...]:
        seconds, outputs = timed(partial(super().in_batches, function, count))
        self.seconds += seconds
        return tuple(outputs)


def _attacks(spec: ModelSpec, classifier: _Timed, images: Tensor) -> Iterator[dict[str, object]]:
    for method, info in METHODS.items():
        for norm in info.norms:
            eps = None if info.minimises_norm else default_eps(spec, norm) / 4
            run = partial(fwcore.attack, classifier, images, method=method, norm=norm, eps=eps, steps=20)
            run(steps=2)
            classifier.seconds = 0
            seconds, _ = timed(run)
            cost = {"ms an image": 1000 * seconds / len(images), "% outside": 100 * (1 - classifier.seconds / seconds)}
            yield {"side": images.shape[-1], "work": f"{method} {norm}", **cost}


def _exports(spec: ModelSpec, classifier: Classifier, image: Tensor) -> Iterator[dict[str, object]]:
    result = fwcore.attack(classifier, image, norm="l2", eps=default_eps(spec, "l2"), trace=True)
    pixels = fwcore.round_to_8bit(classifier, result).pixels[0]
    exports: dict[str, Callable[[], object]] = {
        "8-bit check": partial(fwcore.round_to_8bit, classifier, result),
        "PNG": partial(png, pixels),
        "arrays": partial(takeaways.arrays, result),
        "PDF": partial(takeaways.attack_figure, result, pixels, "before", "after"),
        "GIF": partial(takeaways.animation, result),
    }
    for name, make in exports.items():
        yield {"side": image.shape[-1], "work": name, "ms an image": 1000 * timed(make)[0]}


def breadth(device: torch.device) -> None:
    """20 steps on mnist-cnn, ResNet-56 and ResNet-18. Outside the model is oracle, projection and bookkeeping."""
    rows: list[dict[str, object]] = []
    for name, count in _COUNTS.items():
        images = MODELS[name].dataset.read(count)[0].to(device)
        classifier = _Timed(fwcore.load_model(name), images, device)
        rows += [*_attacks(MODELS[name], classifier, images), *_exports(MODELS[name], classifier, images[:1])]
    table = pd.DataFrame(rows).pivot_table(["ms an image", "% outside"], "work", "side", sort=False)
    table.columns = [" at ".join(map(str, column)) for column in table.columns]
    publish("breadth", table.reset_index())
