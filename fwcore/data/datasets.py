"""MNIST and CIFAR-10 as tensors."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

from fwcore.data.downloads import RemoteFile
from fwcore.errors import InputError
from fwcore.paths import ASSETS


@dataclass(frozen=True)
class Dataset:
    name: str
    title: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    sizes: dict[str, int]
    hub_folder: str
    image_column: str

    def remote(self, split: str) -> RemoteFile:
        file = f"{split}-00000-of-00001.parquet"
        return RemoteFile(f"{self.name}/{file}", f"https://huggingface.co/datasets/{self.hub_folder}/{file}")


DATASETS = {
    "mnist": Dataset(
        "mnist",
        "MNIST",
        tuple("0123456789"),
        (1, 28, 28),
        {"test": 10_000, "train": 60_000},
        "ylecun/mnist/resolve/77f3279092a1c1579b2250db8eafed0ad422088c/mnist",
        "image",
    ),
    "cifar10": Dataset(
        "cifar10",
        "CIFAR-10",
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        (3, 32, 32),
        {"test": 10_000, "train": 50_000},
        "uoft-cs/cifar10/resolve/0b2714987fa478483af9968de7c934580d0bb9a2/plain_text",
        "img",
    ),
}


def load_dataset(name: str, limit: int | None = None, *, split: str = "test", start: int = 0) -> tuple[Tensor, Tensor]:
    """Images (float32 NCHW in [0, 1]) and labels: `limit` of them from index `start`, or all that follow."""
    pixels, labels = load_pixels(name, limit, split=split, start=start)
    return pixels.float().div_(255), labels


def load_pixels(name: str, limit: int | None = None, *, split: str = "test", start: int = 0) -> tuple[Tensor, Tensor]:
    """Like `load_dataset`, with the images as bytes."""
    if name not in DATASETS:
        raise InputError(f"Unknown data set {name!r}; choose from {', '.join(DATASETS)}.")
    dataset = DATASETS[name]
    if split not in dataset.sizes:
        raise InputError(f"Unknown split {split!r}; choose test or train.")
    size = dataset.sizes[split]
    if not 0 <= start < size:
        raise InputError(f"Index {start} is outside {dataset.title}'s {split} set; choose 0 to {size - 1}.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be at least 1, not {limit}.")
    stop = size if limit is None else min(size, start + limit)
    if split == "test" and stop <= bundled_count(name):
        pixels, labels = _bundled(name)
        return torch.tensor(pixels[start:stop]), torch.tensor(labels[start:stop], dtype=torch.long)
    return _read_parquet(dataset, split, start, stop)


def bundled_count(name: str) -> int:
    """How many of the first test images need no download."""
    return len(_bundled(name)[1])


@cache
def _bundled(name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(ASSETS / "images" / f"{name}-test.npz") as archive:
        return archive["pixels"], archive["labels"]


def _read_parquet(dataset: Dataset, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
    path = dataset.remote(split).fetch()
    channels, height, width = dataset.shape
    pixels = np.empty((stop - start, height, width, channels), np.uint8)
    try:
        with pq.ParquetFile(path) as file:
            table = file.read([dataset.image_column, "label"])[start:stop]
        for row, cell in zip(pixels, table[dataset.image_column], strict=True):
            row[:] = np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py()))).reshape(row.shape)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged or is not {dataset.title}; delete it and run fwcore fetch.") from error
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(), torch.tensor(table["label"].to_pylist())
