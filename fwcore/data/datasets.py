"""The images that go with a model: MNIST, CIFAR-10, sample photographs, or a user's own."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fwcore.data.downloads import RemoteFile
from fwcore.data.image_files import read_picture
from fwcore.data.image_set import ImageSet
from fwcore.data.inputs import checked_limit
from fwcore.data.intake import Intake, intake_of
from fwcore.data.sources import is_source, listing_of
from fwcore.data.sources.listing import Listing, Sample
from fwcore.data.sources.parquet import parquet_listing
from fwcore.errors import InputError
from fwcore.paths import ASSETS

Labelled = tuple[Tensor, Tensor]


class Dataset(ABC):
    labelled = True
    showcase = 0  # the image to start on

    def __init__(self, name: str, title: str, intake: Intake, size: int) -> None:
        self.name, self.title, self.intake, self.size = name, title, intake, size

    @property
    def classes(self) -> tuple[str, ...]:
        return self.intake.classes

    @property
    def bundled(self) -> int:
        """How many of the first images never need a download."""
        return self.size

    @property
    def at_hand(self) -> int:
        """How many need none now."""
        return self.size

    @abstractmethod
    def _read(self, start: int, stop: int) -> tuple[Tensor, Tensor | None]: ...

    def read(self, limit: int | None = None, start: int = 0) -> tuple[Tensor, Tensor | None]:
        """Float32 images, and their labels if they have any."""
        return self._read(*self._span(limit, start, self.size))

    def test_set(self, limit: int | None = None) -> tuple[Tensor | ImageSet, Tensor]:
        images, labels = self.read(limit)
        if labels is None:
            raise InputError("This model comes with no labelled images; name yours with --data.")
        return images, labels

    def _span(self, limit: int | None, start: int, size: int) -> tuple[int, int]:
        if not 0 <= start < size:
            raise InputError(f"Index {start} is outside {self.title}; choose 0 to {size - 1}.")
        return start, min(size, start + (checked_limit(limit) or size))


class PublicDataset(Dataset):
    def __init__(self, name: str, title: str, intake: Intake, train_size: int, hub_folder: str, showcase: int) -> None:
        super().__init__(name, title, intake, 10_000)
        self.sizes, self.hub_folder, self.showcase = {"test": self.size, "train": train_size}, hub_folder, showcase

    def remote(self, split: str) -> RemoteFile:
        file = f"{split}-00000-of-00001.parquet"
        return RemoteFile(f"{self.name}/{file}", f"https://huggingface.co/datasets/{self.hub_folder}/{file}")

    @cached_property
    def _bundle(self) -> tuple[np.ndarray, np.ndarray]:
        with np.load(ASSETS / "images" / f"{self.name}-test.npz") as archive:
            return archive["pixels"], archive["labels"]

    @property
    def bundled(self) -> int:
        return len(self._bundle[1])

    @property
    def at_hand(self) -> int:
        return self.size if self.remote("test").path.exists() else self.bundled

    def _read(self, start: int, stop: int) -> Labelled:
        pixels, labels = self.pixels(stop - start, start=start)
        return pixels.float().div_(255), labels

    def pixels(self, limit: int | None = None, split: str = "test", start: int = 0) -> Labelled:
        if split not in self.sizes:
            raise InputError(f"Unknown split {split!r}; choose test or train.")
        start, stop = self._span(limit, start, self.sizes[split])
        if split == "test" and stop <= self.bundled:
            pixels, labels = self._bundle
            return torch.tensor(pixels[start:stop]), torch.tensor(labels[start:stop], dtype=torch.long)
        return self.downloaded(split, start, stop)

    def downloaded(self, split: str, start: int, stop: int) -> Labelled:
        plain = Intake(self.intake.shape)
        with self.remote(split).opened() as path:
            pixels = torch.empty(stop - start, *plain.shape or (), dtype=torch.uint8)
            labels = torch.empty(stop - start, dtype=torch.long)
            for place, row in zip(
                range(len(labels)), islice(parquet_listing([path]).samples, start, stop), strict=True
            ):
                pixels[place], labels[place] = read_picture(row.image, plain), row.label
        return pixels, labels

    def listing(self, limit: int | None) -> Listing:
        """For a model that reads another size, or has its classes in another order."""
        pixels, labels = self.pixels(limit)
        samples = (Sample(f"{self.title} image {i}", *pair) for i, pair in enumerate(zip(pixels, labels, strict=True)))
        return Listing(self.title, samples, len(labels), (), self.classes)


class Photographs(Dataset):
    """A few unlabelled samples, framed for the model."""

    labelled = False
    _FILES = sorted((ASSETS / "images" / "photos").glob("*.jpg"))

    def __init__(self, name: str, title: str, intake: Intake) -> None:
        super().__init__(name, title, intake, len(self._FILES))

    def _read(self, start: int, stop: int) -> tuple[Tensor, None]:
        return torch.stack([read_picture(file, self.intake) for file in self._FILES[start:stop]]) / 255, None


class OwnDataset(Dataset):
    def __init__(self, images: ImageSet) -> None:
        super().__init__("own", images.title, images.intake, len(images))
        self.images = images

    def _read(self, start: int, stop: int) -> Labelled:
        return self.images[start:stop], self.images.labels[start:stop]

    def test_set(self, limit: int | None = None) -> tuple[Tensor | ImageSet, Tensor]:
        images = self.images.first(limit)
        return images, images.labels


DATASETS = {
    "mnist": PublicDataset(
        "mnist",
        "MNIST",
        Intake((1, 28, 28), tuple("0123456789"), digits=True),
        60_000,
        "ylecun/mnist/resolve/77f3279092a1c1579b2250db8eafed0ad422088c/mnist",
        showcase=0,
    ),
    "cifar10": PublicDataset(
        "cifar10",
        "CIFAR-10",
        Intake((3, 32, 32), ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")),
        50_000,
        "uoft-cs/cifar10/resolve/0b2714987fa478483af9968de7c934580d0bb9a2/plain_text",
        showcase=16,  # easy to recognise, and few pixels flip it
    ),
}


def open_dataset(source: Any, intake: Intake, limit: int | None = None) -> Dataset:
    """A public data set by name, or the first `limit` of a user's own images, as a model with `intake` needs them."""
    public = DATASETS.get(source) if isinstance(source, str) else None
    if public and intake.shape in (None, public.intake.shape) and intake.classes in ((), public.classes):
        return public
    if not is_source(source):
        raise InputError(f"Data must be a name, a path, a Dataset or a DataLoader, not {type(source).__name__}.")
    return OwnDataset(ImageSet(public.listing(limit) if public else listing_of(source), intake, limit))


def load_dataset(
    name: Any, limit: int | None = None, *, split: str = "test", start: int = 0, model: Any = None
) -> Labelled:
    """Images (float32 NCHW in [0, 1]) and labels: `limit` of them from index `start`, or all that follow.

    `model`, from `load_model`, has pictures resized and class names matched for it.
    """
    dataset = open_dataset(name, intake_of(model), checked_limit(limit) and (limit or 0) + max(start, 0))
    if isinstance(dataset, PublicDataset):
        pixels, labels = dataset.pixels(limit, split, start)
        return pixels.float().div_(255), labels
    if split != "test":
        raise InputError("Only mnist and cifar10 at their own size have splits; name the file or folder that you want.")
    images, own_labels = dataset.read(limit, start)
    assert own_labels is not None
    return images, own_labels


def load_pixels(name: str, limit: int | None = None, *, split: str = "test", start: int = 0) -> Labelled:
    """A public data set's images as bytes."""
    return DATASETS[name].pixels(limit, split, start)
