"""Models and test sets, loaded once and shared by every visitor."""

import math
import os
import re
import zlib
from collections import defaultdict
from dataclasses import replace
from functools import cache, lru_cache
from threading import Lock

import torch
from torch import Tensor

from fwcore.attacks.api import attack
from fwcore.data.datasets import Dataset, PublicDataset
from fwcore.data.image_files import to_bytes
from fwcore.errors import InputError
from fwcore.evaluation.plan import Subject
from fwcore.models.catalogue import MODELS, ModelSpec
from fwcore.models.classifier import Classifier, prepare
from fwcore.models.pipelines import Pipeline

MOST_IMAGES = 10_000
_MOST_VALUES = 1 << 24
_loading: defaultdict[str, Lock] = defaultdict(Lock)


def device_choice() -> str | None:
    return os.environ.get("FWCORE_DEVICE")


def offer(spec: ModelSpec, data: str | None, check_accuracy: bool) -> None:
    """Put the host's model first in every picker. Visitors choose from MODELS, and can name nothing else."""
    if spec is not MODELS.get(spec.name):
        pipeline, dataset = Pipeline(((spec, 1.0),)), spec.dataset
        images, labels = dataset.read(1)[0], torch.zeros(1)
        data_set = dataset.test_set(dataset.bundled) if dataset.labelled else (images, labels)
        subject = Subject(spec.name, prepare(pipeline.load(), images, device_choice()), *data_set, dataset.classes)
        if check_accuracy:
            subject.check()
        # Links and stored sweeps hold the name, so other weights or images must not inherit it.
        fingerprint = zlib.crc32(repr(subject.described()).encode())
        name = f"{re.sub(r'[^A-Za-z0-9]+', '-', spec.name)}-{fingerprint:08x}"
        title = f"{spec.title} (the host's)" if spec.name in MODELS else spec.title
        arguments = {"model": spec.name, **spec.arguments, "data": data}
        spec = replace(spec, name=name, title=title, weights=spec.weight_file, arguments=arguments)
    others = {name: other for name, other in MODELS.items() if name != spec.name}
    MODELS.clear()
    MODELS.update({spec.name: spec} | others)


def first_model() -> str:
    return next(iter(MODELS))


def labelled_models() -> dict[str, ModelSpec]:
    return {name: spec for name, spec in MODELS.items() if spec.dataset.labelled}


def classifier(model: str) -> Classifier:
    with _loading[model]:
        return _classifier(model)


@lru_cache(maxsize=16)
def _classifier(model: str) -> Classifier:
    pipeline = Pipeline.parse(model)
    return prepare(pipeline.load(), pipeline.dataset.read(1)[0], device_choice())


def warm_up() -> None:
    """Load and run every model that is on this machine, so that no visitor waits for it."""
    for name, spec in MODELS.items():
        if not spec.needs_download:
            attack(classifier(name), spec.dataset.read(1)[0], eps=1, steps=2)
            test_images(spec.dataset, [spec.dataset.at_hand - 1])


def test_images(dataset: Dataset, indices: list[int]) -> tuple[Tensor, Tensor | None]:
    """Bytes, and labels if there are any. Only an index past the bundled images needs the download."""
    if isinstance(dataset, PublicDataset):
        pixels, labels = _public_pixels(dataset, dataset.bundled if max(indices) < dataset.bundled else dataset.size)
        return pixels[torch.tensor(indices)], labels[torch.tensor(indices)]
    images, own_labels = zip(*(dataset.read(1, index) for index in indices), strict=True)
    return to_bytes(torch.cat(images)), torch.cat(own_labels) if dataset.labelled else None


def first_images(dataset: Dataset, count: int) -> tuple[Tensor, Tensor | None]:
    """As floats, for a study that holds them all in memory."""
    most = _MOST_VALUES // math.prod(dataset.intake.shape or ())
    if min(count, dataset.size) > most:
        raise InputError(f"This page takes at most {most:,} images of this size; choose fewer.")
    pixels, labels = test_images(dataset, list(range(min(count, dataset.size))))
    return pixels / 255, labels


_public_pixels = cache(PublicDataset.pixels)


def model_label(model: str) -> str:
    pipeline = Pipeline.parse(model)
    return f"{pipeline.title} · {pipeline.dataset.title}"
