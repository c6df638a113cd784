"""What a model expects of its images and labels."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

from fwcore.data.text_files import read_text
from fwcore.errors import InputError

MAX_SIDE = 4096
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d*)?([eE][+-]\d+)?\s*")
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Intake:
    shape: Shape | None = None  # channels, height, width; None takes pictures as they are
    names: tuple[str, ...] | str = ()  # of the classes; or one of timm's ImageNet subsets, which is slow to import
    crop: float = 1.0  # the share of the shorter side that is kept
    squash: bool = False  # both sides are resized, whatever that does to the proportions
    resample: str = "lanczos"
    digits: bool = False  # it knows bright digits on black, so ink on paper is redrawn

    @property
    def classes(self) -> tuple[str, ...]:
        return _imagenet(self.names)[0] if isinstance(self.names, str) else self.names

    def class_index(self, label: Any) -> int | None:
        """From a class's name or number. None for a name that is not known."""
        if getattr(label, "ndim", None) is not None and label.reshape(-1).shape == (1,):
            label = label.item()
        if isinstance(label, Real):
            return int(float(label)) if float(label).is_integer() else None
        if not isinstance(label, str):
            return None
        exact, loose = _lookups(self.names)
        return exact.get(label, loose.get(_plain(label), _whole_number(label)))

    def matches(self, other: "Intake") -> bool:
        """Whether two models can be given the same images and labels, as far as each is described."""
        return all(a == b or not (a and b) for a, b in ((self.shape, other.shape), (self.names, other.names)))

    def check_class_count(self, outputs: int) -> None:
        if self.classes and len(self.classes) != outputs:
            raise InputError(
                f"The model has {outputs} classes, but {len(self.classes)} are named ({', '.join(self.classes[:3])}…); "
                "name them all in its order with --classes, and have it return its logits first."
            )

    def with_classes_of(self, names: Collection[str]) -> tuple[str, ...]:
        """The class names to use for data whose labels are `names`. Without any, they go in alphabetical order."""
        numbers = sum(bool(_NUMBER.fullmatch(name)) for name in names)
        # Among numbers, a word such as n/a is a gap, which is then refused; it must not turn them all into names.
        return self.classes if self.classes or 2 * numbers >= len(names) else tuple(sorted(names))


def intake_of(model: Any) -> Intake:
    """What `load_model` noted on it. Any other model takes images as they are."""
    intake = getattr(model, "intake", None)
    return intake if isinstance(intake, Intake) else Intake()


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def _whole_number(text: str) -> int | None:
    """Spreadsheets may write 3 as 3.0, 3,00 or 3.00E+00."""
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else 0.5
    return int(number) if number.is_integer() else None


@cache
def _imagenet(subset: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The short names, and WordNet's ids such as n01440764."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return tuple(text.split(",")[0] for text in info.label_descriptions()), tuple(info.label_names())


@cache
def _lookups(names: tuple[str, ...] | str) -> tuple[dict[str, int | None], ...]:
    """By name as it is, and ignoring case and underscores. A name that two classes share names neither."""

    def lookup(key: Callable[[str], str]) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for spelling in _imagenet(names) if isinstance(names, str) else (names,):
            for index, name in enumerate(map(key, spelling)):
                found[name] = None if name in found else index
        return found

    return lookup(str), lookup(_plain)


def parse_shape(size: int | str | Sequence[int]) -> Shape:
    """224, 32x48 and 1x28x28. Without channels, the picture is in colour."""
    parts: Any = size.lower().replace("×", "x").replace(",", "x").split("x") if isinstance(size, str) else size
    numbers = [_whole_number(str(part)) or 0 for part in ([parts] if isinstance(parts, int) else parts)]
    numbers = [3, *numbers, *numbers][:3] if len(numbers) in (1, 2) else numbers
    if len(numbers) != 3 or numbers[0] not in (1, 3) or not 1 <= min(numbers) <= max(numbers) <= MAX_SIDE:
        raise InputError(
            f"Give the input size like 224 or 1x28x28: 1 or 3 channels, and sides up to {MAX_SIDE}, not {size!r}."
        )
    return numbers[0], numbers[1], numbers[2]


def parse_classes(classes: str | Path | Sequence[str] | Mapping[Any, Any]) -> tuple[str, ...]:
    """A list, a mapping to or from indices, names with commas, or a text file with a name on each line."""
    if isinstance(classes, Mapping):
        by_index = classes if 0 in classes else {index: name for name, index in classes.items()}
        if set(by_index) != set(range(len(classes))):
            raise InputError("A mapping of classes must number them from 0, with no gaps.")
        classes = [by_index[index] for index in range(len(classes))]
    elif isinstance(classes, str) and "," in classes:
        classes = classes.split(",")
    elif isinstance(classes, str | Path):
        classes = read_text(Path(classes)).splitlines()
    names = tuple(name for name in (str(name).strip() for name in classes) if name)
    if len(names) < 2:
        raise InputError("Name two or more classes, with commas or in a text file with one on each line.")
    return names
