"""Images that are already numbers: NPZ files, and torch's Dataset and DataLoader."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from torch.utils.data import DataLoader, IterableDataset, Subset

from fwcore.data.sources.listing import IMAGE_KEYS, LABEL_KEYS, Listing, Sample, key_among
from fwcore.errors import InputError

MAX_READ_MEGABYTES = 1000
_TEST_KEYS: dict[tuple[str, ...], tuple[str, ...]] = {
    IMAGE_KEYS: ("x_test", "test_images", "test_x"),
    LABEL_KEYS: ("y_test", "test_labels", "test_y"),
}


@contextmanager
def _array_in(path: Path, keys: tuple[str, ...]) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
    """Past its header. np.load would unpack the whole array, whatever its size."""
    try:
        with ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            has_test_split = any(name.lower() in _TEST_KEYS[IMAGE_KEYS] for name in names)
            key = key_among(names, _TEST_KEYS[keys] if has_test_split else keys, path)
            with archive.open(f"{key}.npy") as file:
                read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                shape, fortran, dtype = read_header(file)
                if dtype.hasobject or not shape:
                    raise InputError(f"{key} in {path} is not a plain array; save it as numbers or text, of one shape.")
                yield file, shape, fortran, dtype
    except InputError:
        raise
    except (BadZipFile, zlib.error, OSError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not an NPZ file; save it again with numpy.savez.") from error


def _read(path: Path, file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_READ_MEGABYTES << 20:
        raise InputError(f"{path} needs over {MAX_READ_MEGABYTES} MB at once; save smaller images, in C order.")
    return np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C")


def npz_listing(path: Path) -> Listing:
    with _array_in(path, LABEL_KEYS) as array:
        labels = _read(path, *array)
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    labels = np.strings.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels

    def samples() -> Iterator[Sample]:
        with _array_in(path, IMAGE_KEYS) as (file, shape, fortran, dtype):
            if shape[0] != len(labels):
                raise InputError(f"{path} has {shape[0]} images and {len(labels)} labels; give each image one.")
            rows = (_read(path, file, shape[1:], False, dtype) for _ in labels)
            for number, image in enumerate(_read(path, file, shape, True, dtype) if fortran else rows):
                yield Sample(f"{path}, image {number}", image, labels[number])

    return Listing(path.name, samples(), len(labels), set(labels.tolist()) if labels.dtype.kind == "U" else ())


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        return item[key_among(item, IMAGE_KEYS, "The data")], item[key_among(item, LABEL_KEYS, "The data")]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError("The data must give pairs of an image and its label.")
    return item[0], item[1]


def torch_listing(source: Any) -> Listing:
    """It is read once, so it may shuffle."""
    indexed = isinstance(source, Sized) and not isinstance(source, DataLoader | IterableDataset)
    batched = isinstance(source, DataLoader) and source.batch_sampler is not None

    def samples() -> Iterator[Sample]:
        pairs = map(_pair, map(source.__getitem__, range(len(source))) if indexed else source)
        singles = (pair for batch in pairs for pair in zip(*batch, strict=True)) if batched else pairs
        for number in count():
            try:
                pair = next(singles, None)
            except (OSError, TypeError, RuntimeError) as error:
                cause = str(error).strip().splitlines()[-1:]
                raise InputError(f"The data failed at item {number} ({''.join(cause)}); fix that item.") from error
            if pair is None:
                return
            yield Sample(f"Item {number} of the data", *pair)

    # ImageFolder numbers the folders that it finds, which need not be all of the model's classes.
    dataset: Any = source.dataset if isinstance(source, DataLoader) else source
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    own_names = (
        getattr(dataset, "classes", ()) if hasattr(dataset, "find_classes") and not dataset.target_transform else ()
    )
    return Listing(type(source).__name__, samples(), len(source) if indexed else None, (), own_names)
