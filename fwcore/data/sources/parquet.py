"""Parquet as the Hugging Face Hub has it: a column of encoded pictures, and one of labels."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fwcore.data.sources.listing import IMAGE_KEYS, LABEL_KEYS, SPLITS, Listing, Sample, key_among
from fwcore.errors import InputError


def shards_in(folder: Path) -> list[Path]:
    """Those of the test split, where there are several splits."""
    shards = sorted(folder.glob("[!.]*.parquet")) or sorted(folder.glob("[!.]*/[!.]*.parquet"))
    for split in SPLITS:
        if own := [shard for shard in shards if split in re.split(r"[\W_]", str(shard.relative_to(folder)).lower())]:
            shards = own
            break
    if len(folders := sorted({shard.parent.name for shard in shards})) > 1:
        raise InputError(f"{folder} holds several sets of Parquet files; name one, such as {folder / folders[0]}.")
    return shards


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, str, str]]:
    """With the names of its two columns."""
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file, *(key_among(file.schema_arrow.names, keys, path) for keys in (IMAGE_KEYS, LABEL_KEYS))  # type: ignore[misc]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or is not Parquet; download or save it again.") from error


def _samples(path: Path) -> Iterator[Sample]:
    with _opened(path) as (file, image_key, label_key):
        rows = (row for batch in file.iter_batches(64, columns=[image_key, label_key]) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            image = row[image_key]
            image = image.get("bytes") or image.get("path") if isinstance(image, dict) else image
            yield Sample(
                f"{path}, row {number}", path.parent / image if isinstance(image, str) else image, row[label_key]
            )


def parquet_listing(shards: Sequence[Path]) -> Listing:
    count, names, numbered_as = 0, set[str](), []
    for shard in shards:
        with _opened(shard) as (file, _, label_key):
            count += file.metadata.num_rows
            names |= {name for name in file.read([label_key])[label_key].unique().to_pylist() if isinstance(name, str)}
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            numbered_as = about.get("info", {}).get("features", {}).get(label_key, {}).get("names", [])
    return Listing(
        shards[0].name, (sample for shard in shards for sample in _samples(shard)), count, names, numbered_as
    )
