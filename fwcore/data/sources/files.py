"""Picture files, sorted into folders or listed in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from PIL import Image

from fwcore.data.image_files import SUFFIXES
from fwcore.data.sources.listing import SPLITS, Listing, Sample
from fwcore.data.text_files import read_text
from fwcore.errors import InputError

Row = tuple[int, list[str]]  # with its line number
_SURE_HEADINGS = ("label", "labels", "true label", "label id", "label name")
_LIKELY_HEADINGS = ("class", "category", "target", "class name", "class id", "class index")


def _is_stray(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir")


def _holds_picture(path: Path) -> bool:
    """One that is named like a picture counts even if it is damaged, so that it is reported."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path):
        return True
    return False


def _pictures_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _is_stray(path):
            yield from _pictures_under(path) if path.is_dir() else [path] * _holds_picture(path)


def folder_listing(folder: Path) -> Listing:
    """The classes take turns, in proportion, so that the first images are a fair sample."""
    inner = (path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_stray(path))
    classes = {path.name: pictures for path in inner if (pictures := list(_pictures_under(path)))}
    if not classes:
        raise InputError(f"{folder} has no folders with pictures; give each class a folder, named after it.")
    if all(name.lower() in SPLITS for name in classes):
        best = min(classes, key=lambda name: SPLITS.index(name.lower()))
        raise InputError(f"{folder} holds splits rather than classes; name one, such as {folder / best}.")
    turns = [
        ((place + 0.5) / len(pictures), Sample(str(path), path, name))
        for name, pictures in classes.items()
        for place, path in enumerate(pictures)
    ]
    return Listing(
        folder.resolve().name, [sample for _, sample in sorted(turns, key=lambda turn: turn[0])], len(turns), classes
    )


def _is_picture(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def _located(folder: Path, cell: str) -> Path:
    """Windows has its own slashes, and macOS its own way of writing an accent."""
    spellings = [cell] if cell.isascii() else [cell, *(normalize(form, cell) for form in ("NFC", "NFD"))]
    paths = [folder / spelling.replace("\\", "/") for spelling in spellings]
    return next((path for path in paths[1:] if not paths[0].exists() and path.exists()), paths[0])


def _names_file(folder: Path, cell: str) -> bool:
    with suppress(OSError, ValueError):
        return (folder / cell).is_file() and _holds_picture(folder / cell)
    return False


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith("# ")]


def _table(path: Path) -> list[Row]:
    """Split by the delimiter that sets most pictures beside something else."""

    def pairs(delimiter: str) -> int:
        return sum(sum(map(bool, row)) > 1 and any(map(_is_picture, row)) for _, row in _rows(text[:60_000], delimiter))

    text = read_text(path)
    try:
        return _rows(text, max(("\t", ";", "|", ",", " "), key=pairs))
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table ({error}); save it again as CSV.") from error


def csv_listing(path: Path) -> Listing:
    """Paths count from the file's own folder. A header is optional, and anything above it is passed over."""
    rows = _table(path)
    first = next((place for place, (_, row) in enumerate(rows) if any(map(_is_picture, row))), None)
    if first is None:
        raise InputError(f"{path} names no pictures; give it a column of paths such as cats/1.png, and one of labels.")
    path_column = next(column for column, cell in enumerate(rows[first][1]) if _is_picture(cell))
    while first and path_column < len(above := rows[first - 1][1]) and _names_file(path.parent, above[path_column]):
        first -= 1  # a picture with no suffix
    start, label_column = _header(rows[:first]) or (first, _only_other_column(path, rows[first:], path_column))
    samples = []
    for line, row in rows[start:]:
        file, label = (row[column] if column < len(row) else "" for column in (path_column, label_column))
        if not (file and label):
            raise InputError(
                f"{path}, line {line}, has no {'label' if file else 'path'}; fill it in or delete the line."
            )
        picture = _located(path.parent, file)
        samples.append(Sample(f"{picture} (line {line} of {path.name})", picture, label))
    return Listing(path.name, samples, len(samples), {sample.label for sample in samples})


def _header(rows: list[Row]) -> tuple[int, int] | None:
    """Where the data starts, and the labels' column."""
    for place, (_, row) in reversed(list(enumerate(rows))):
        headings = [re.sub(r"[\s_]+", " ", cell.lower()) for cell in row]
        sure, likely = ([name for name in names if name in headings] for names in (_SURE_HEADINGS, _LIKELY_HEADINGS))
        if sure or len(likely) == 1:
            return place + 1, headings.index((sure or likely)[0])
    return None


def _only_other_column(path: Path, rows: list[Row], path_column: int) -> int:
    others = {column for _, row in rows for column, cell in enumerate(row) if cell} - {path_column}
    if len(others) != 1:
        raise InputError(f"It is not clear which column of {path} holds the labels; head one with the word label.")
    return others.pop()
