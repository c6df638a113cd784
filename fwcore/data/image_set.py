"""A user's labelled images, read once and checked, then served a slice at a time."""

import copy
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from fwcore.data.image_files import framed, read_picture
from fwcore.data.inputs import checked_images, checked_limit
from fwcore.data.intake import MAX_SIDE, Intake
from fwcore.data.sources.listing import Listing, Sample
from fwcore.errors import InputError, StorageError

_IN_MEMORY_BYTES = 64 << 20
_DECODED_TOGETHER = 32


class ImageSet:
    """A large one waits in a temporary file, so memory stays flat. Slices are float32 in [0, 1]."""

    _whole: "ImageSet"  # of a part, which must keep the file open

    def __init__(self, listing: Listing, intake: Intake, limit: int | None = None) -> None:
        self.title, self._lock = listing.title, Lock()
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if not intake.names:
            intake = replace(intake, names=tuple(listing.numbered_as) or intake.with_classes_of(listing.label_names))
        renumbered = _renumbering(listing, intake)
        count = min(filter(None, (listing.count, checked_limit(limit))), default=None)
        labels: list[int] = []
        self.origins: list[str] = []
        for sample, image in _decoded(islice(listing.samples, limit), intake, count):
            if not labels:
                self._like = image
                _check_room(image.nbytes * (count or 1))
            elif (image.shape, image.dtype) != (self._like.shape, self._like.dtype):
                raise InputError(
                    f"{sample.origin} is {_size(image.shape)}, but the first image is {_size(self._like.shape)}; "
                    "give the model's input size, or make the images alike."
                )
            self._file.write(image.numpy().data)
            labels.append(_label(sample, intake, renumbered))
            self.origins.append(sample.origin)
        if not labels:
            raise InputError(f"{listing.title} holds no images; check the path or the data set.")
        self.labels = torch.tensor(labels)
        self.intake = replace(intake, shape=tuple(self._like.shape))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, limit: int | None) -> "ImageSet":
        part = copy.copy(self)
        part.labels, part._whole = self.labels[: checked_limit(limit)], self
        return part

    def __getitem__(self, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(len(self))
        images = self._like.new_empty(max(0, stop - start), *self._like.shape)
        with self._lock:
            self._file.seek(start * self._like.nbytes)
            self._file.readinto(images.numpy().reshape(-1).data)
        return images / 255 if images.dtype == torch.uint8 else images


def _size(shape: Any) -> str:
    return "×".join(map(str, shape))


def _check_room(size: int) -> None:
    if size > _IN_MEMORY_BYTES and size > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise StorageError(
            f"These images need {size / 1e9:.1f} GB in {folder}; set a limit, or TMPDIR to a larger disk."
        )


def _renumbering(listing: Listing, intake: Intake) -> dict[int, Any]:
    """By the source's own names. If the model spells some differently, the numbers stand, unless a name denies that."""
    known = dict(enumerate(map(intake.class_index, listing.numbered_as)))
    if None not in known.values():
        return known
    other_count = len(known) != len(intake.classes)
    if other_count or any(index not in (None, own) for own, index in known.items()):
        unknown = next(listing.numbered_as[own] for own, index in known.items() if index is None)
        raise InputError(
            f"{listing.title} has other classes than the model, which has none called {unknown!r}; "
            "give --classes with the data's names, in the model's order."
        )
    return {}


def _label(sample: Sample, intake: Intake, renumbered: dict[int, Any]) -> int:
    index = intake.class_index(sample.label)
    if index is None:
        known = f", such as {intake.classes[0]!r}" if intake.classes else ""
        raise InputError(
            f"{sample.origin} has the label {str(sample.label)[:60]!r}, which does not name one class of the model; "
            f"use a class's number or its name{known}."
        )
    index = index if isinstance(sample.label, str) else int(renumbered.get(index, index))
    if not 0 <= index < (len(intake.classes) or 1 << 31):
        last = f" to {len(intake.classes) - 1}" * bool(intake.classes)
        raise InputError(f"{sample.origin} has the label {index}; number the classes from 0{last}.")
    return index


def _decoded(samples: Iterator[Sample], intake: Intake, count: int | None) -> Iterator[tuple[Sample, Tensor]]:
    bar = tqdm(desc="Reading the images", total=count, unit=" images", leave=False, delay=2)
    with bar, ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        while batch := list(islice(samples, _DECODED_TOGETHER)):
            # Threads pay only for pictures large enough to keep Pillow busy outside Python.
            large = isinstance(batch[0].image, Path | bytes) and intake.shape and intake.shape[1] >= 96
            yield from zip(batch, (pool.map if large else map)(partial(_image, intake), batch), strict=True)
            bar.update(len(batch))


def _image(intake: Intake, sample: Sample) -> Tensor:
    try:
        if isinstance(sample.image, Path | bytes):
            return read_picture(sample.image, intake)
        return framed(sample.image, intake) if isinstance(sample.image, Image.Image) else _array(sample.image, intake)
    except InputError as error:
        raise InputError(f"{sample.origin}: {error}") from error


def _array(values: Any, intake: Intake) -> Tensor:
    """Whole numbers are levels from 0 to 255, and are framed like any picture. Fractions are taken as they are."""
    try:
        image = values.detach().cpu() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError) as error:
        raise InputError("This is not an image; give a picture, or an array of numbers.") from error
    if image.ndim == 1 and intake.shape and intake.shape[0] == 1 and len(image) == intake.shape[1] * intake.shape[2]:
        image = image.view(intake.shape)
    image = 255 * image.byte() if image.dtype == torch.bool else image
    image = image[None] if image.ndim == 2 else image
    if image.ndim != 3 or not 0 < min(image.shape) <= max(image.shape) <= MAX_SIDE:
        raise InputError(
            f"Its shape is {list(image.shape)}; give rows and columns up to {MAX_SIDE}, with channels first or last."
        )
    if image.shape != intake.shape and image.shape[2] <= 4 < image.shape[0]:
        image = image.permute(2, 0, 1)
    fits = intake.shape in (None, image.shape)
    if image.is_floating_point():
        if not fits:
            raise InputError(
                f"It is {_size(image.shape)}, but the model reads {_size(intake.shape)}; resize the images."
            )
        return checked_images(image[None])[0].contiguous()
    if image.dtype != torch.uint8 and not 0 <= image.long().min() <= image.long().max() <= 255:
        raise InputError("Whole-number pixels must lie from 0 to 255; scale them, or give fractions from 0 to 1.")
    if fits or len(image) > 4:
        return image.byte().contiguous()
    return framed(Image.fromarray(image.byte().permute(1, 2, 0).squeeze(2).numpy()), intake)
