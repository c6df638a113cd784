"""Models and test sets, loaded once and shared by every visitor."""

import os
from collections import defaultdict
from functools import cache, lru_cache
from threading import Lock

import torch
from torch import Tensor

from fwcore.attacks.api import attack
from fwcore.data.datasets import DATASETS, bundled_count, load_pixels
from fwcore.models.catalogue import MODELS
from fwcore.models.classifier import Classifier, prepare
from fwcore.models.pipelines import Pipeline, load_model

_loading: defaultdict[str, Lock] = defaultdict(Lock)


def device_choice() -> str | None:
    return os.environ.get("FWCORE_DEVICE")


def classifier(model: str) -> Classifier:
    with _loading[model]:
        return _classifier(model)


@lru_cache(maxsize=16)
def _classifier(model: str) -> Classifier:
    return prepare(load_model(model), test_images(Pipeline.parse(model).dataset.name, [0])[0] / 255, device_choice())


def warm_up() -> None:
    """Load and run every model that is on this machine, so that no visitor waits for it."""
    for name, spec in MODELS.items():
        if not spec.needs_download:
            attack(classifier(name), test_images(spec.dataset, [0])[0] / 255, eps=1, steps=1)
    for dataset in DATASETS.values():
        if dataset.remote("test").path.exists():
            test_images(dataset.name, [dataset.sizes["test"] - 1])


def test_images(dataset: str, indices: list[int]) -> tuple[Tensor, Tensor]:
    """Bytes and labels. Only an index past the bundled images needs the download."""
    bundled = bundled_count(dataset)
    pixels, labels = _first_images(dataset, bundled if max(indices) < bundled else DATASETS[dataset].sizes["test"])
    return pixels[torch.tensor(indices)], labels[torch.tensor(indices)]


_first_images = cache(load_pixels)


def model_label(model: str) -> str:
    pipeline = Pipeline.parse(model)
    return f"{pipeline.title} · {pipeline.dataset.title}"
