"""Users' data, in whatever form, as one stream of labelled samples."""

from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from fwcore.data.sources.arrays import npz_listing, torch_listing
from fwcore.data.sources.files import csv_listing, folder_listing
from fwcore.data.sources.listing import Listing
from fwcore.data.sources.parquet import parquet_listing, shards_in
from fwcore.errors import InputError

_KINDS = "a folder with a folder for each class, or an NPZ, Parquet or CSV file"


def is_source(source: Any) -> bool:
    return isinstance(source, str | Path | Dataset | DataLoader)


def listing_of(source: Any) -> Listing:
    if not isinstance(source, str | Path):
        return torch_listing(source)
    path = Path(source).expanduser()
    if path.is_dir():
        shards = shards_in(path)
        return parquet_listing(shards) if shards else folder_listing(path)
    if not path.exists():
        raise InputError(f"Unknown data set {str(source)!r}; choose mnist, cifar10, {_KINDS}.")
    if path.suffix.lower() == ".parquet":
        return parquet_listing([path])
    if path.suffix.lower() == ".npz":
        return npz_listing(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return csv_listing(path)
    raise InputError(f"{path} is not a kind of data that fwcore reads; use {_KINDS}.")
