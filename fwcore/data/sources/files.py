"""Picture files, sorted into folders or listed in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fwcore.data.image_files import SUFFIXES
from fwcore.data.sources.listing import LABEL_KEYS, Listing, Sample
from fwcore.data.text_files import read_text
from fwcore.errors import InputError

Row = tuple[int, list[str]]  # with its line number
_LABEL_HEADINGS = (*LABEL_KEYS, "class name", "class id", "class index", "label id", "label name")


def _is_stray(path: Path) -> bool:
    return path.name.startswith((".", "__", "@eaDir"))


def _pictures_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _is_stray(path):
            yield from _pictures_under(path) if path.is_dir() else [path] * (path.suffix.lower() in SUFFIXES)


def folder_listing(folder: Path) -> Listing:
    """The classes take turns, in proportion, so that the first images are a fair sample."""
    inner = (path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_stray(path))
    classes = {path.name: pictures for path in inner if (pictures := list(_pictures_under(path)))}
    if not classes:
        raise InputError(f"{folder} has no folders with pictures; give each class a folder, named after it.")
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
    start, label_column = _header(rows[:first]) or (first, _only_other_column(path, rows[first:], path_column))
    samples = []
    for line, row in rows[start:]:
        file, label = (row[column] if column < len(row) else "" for column in (path_column, label_column))
        if not (file and label):
            raise InputError(
                f"{path}, line {line}, has no {'label' if file else 'path'}; fill it in or delete the line."
            )
        picture = path.parent / file.replace("\\", "/")
        samples.append(Sample(f"{picture} (line {line} of {path.name})", picture, label))
    return Listing(path.name, samples, len(samples), {sample.label for sample in samples})


def _header(rows: list[Row]) -> tuple[int, int] | None:
    """Where the data starts, and the labels' column."""
    for place, (_, row) in reversed(list(enumerate(rows))):
        headings = [re.sub(r"[\s_]+", " ", cell.lower()) for cell in row]
        if known := [name for name in _LABEL_HEADINGS if name in headings]:
            return place + 1, headings.index(known[0])
    return None


def _only_other_column(path: Path, rows: list[Row], path_column: int) -> int:
    others = {column for _, row in rows for column, cell in enumerate(row) if cell} - {path_column}
    if len(others) != 1:
        raise InputError(f"It is not clear which column of {path} holds the labels; head one with the word label.")
    return others.pop()
