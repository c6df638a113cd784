"""What every source of data gives."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fwcore.errors import InputError

SPLITS = ("test", "testing", "val", "valid", "validation", "train", "training")  # the best to attack comes first
IMAGE_KEYS = ("images", "image", "img", "pixels", "pixel_values", "x", "data", "arr_0")
LABEL_KEYS = ("labels", "label", "fine_label", "class", "category", "target", "targets", "y", "arr_1")


class Sample(NamedTuple):
    origin: str  # for messages: a file, or a row of one
    image: Any  # a Path, a file's bytes, a PIL image, or an array
    label: Any  # a class's name or number


@dataclass(frozen=True)
class Listing:
    title: str
    samples: Iterable[Sample]
    count: int | None = None
    label_names: Collection[str] = ()  # every label that is text, whatever part of the samples is read
    numbered_as: Sequence[str] = ()  # the source's own names for labels that are numbers


def key_among(keys: Iterable[str], usual: Sequence[str], where: object) -> str:
    found = {key.strip().lower(): key for key in keys}
    for name in usual:
        if name in found:
            return found[name]
    raise InputError(
        f"{where} has nothing named {usual[0]} or {usual[1]}, only {', '.join(found) or 'nothing'}; rename one."
    )
