"""A sweep on disk: manifest.json, and one Parquet file in parts/ for each finished chunk.

Every file appears whole or not at all, so a killed run leaves nothing to repair.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from fwcore.errors import FwcoreError, InputError, StorageError
from fwcore.paths import written_whole

FORMAT_VERSION = 1
Manifest = dict[str, Any]
_UNSAID = {"precision": "float32"}  # what a stored cell without the setting had


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    try:
        yield
    except FwcoreError:
        raise
    except OSError as error:
        raise StorageError(
            f"Could not write to {folder} ({error.strerror or error}); finished work is kept, "
            "so fix that and run the same command again."
        ) from error


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._manifest = folder / "manifest.json"

    def manifest(self) -> Manifest:
        try:
            manifest: Manifest = json.loads(self._manifest.read_bytes())
            version = manifest["format_version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder} holds no readable sweep manifest; choose another folder.") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self.folder} was written by a newer fwcore; upgrade to open it.")
        return manifest

    @contextmanager
    def claimed(self, wanted: Manifest) -> Iterator[Manifest]:
        """Lock the folder for the sweep that `wanted` describes; yield the manifest that governs it."""
        lock = FileLock(self.folder / ".lock", blocking=False)
        with saving(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self._manifest.exists() and any(not path.name.startswith(".") for path in self.folder.iterdir()):
                raise InputError(f"{self.folder} holds other files; choose a new or empty folder.")
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another sweep is running in {self.folder}; wait for it or stop it.") from None
        try:
            yield self._adopt(wanted)
        finally:
            lock.release()

    def _adopt(self, wanted: Manifest) -> Manifest:
        manifest = self.manifest() if self._manifest.exists() else wanted
        if difference := first_difference(manifest, wanted):
            raise InputError(f"{self.folder} holds a sweep with {difference}; choose another folder.")
        if wanted["runs"][0] not in manifest["runs"]:
            manifest["runs"] += wanted["runs"]
        with saving(self.folder):
            for leftover in self.folder.rglob(".*.partial"):
                leftover.unlink()
            with written_whole(self._manifest) as scratch:
                scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        return manifest

    def part_path(self, model: int, start: int) -> Path:
        return self.folder / "parts" / f"{model:02d}-{start:09d}.parquet"

    def write_part(self, model: int, start: int, records: pd.DataFrame) -> None:
        with saving(self.folder), written_whole(self.part_path(model, start)) as scratch:
            scratch.write_bytes(encoded_part(records))

    def part_paths(self) -> list[Path]:
        return sorted(self.folder.glob("parts/[0-9]*.parquet"))


def encoded_part(records: pd.DataFrame) -> pa.Buffer:
    """In Arrow's own pool: left on the heap, each part would pin the freed images around it."""
    records.to_parquet(sink := pa.BufferOutputStream(), index=False, compression="zstd")
    return sink.getvalue()


def read_part(path: Path | pa.Buffer) -> pd.DataFrame:
    try:
        return pd.read_parquet(path if isinstance(path, Path) else pa.BufferReader(path))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged; delete it and run the sweep again to rebuild it.") from error


def first_difference(stored: Manifest, wanted: Manifest) -> str | None:
    """What makes two manifests different sweeps, in words. The device and versions do not."""
    if [model["name"] for model in stored["models"]] != [model["name"] for model in wanted["models"]]:
        return "other models"
    for old, new in zip(stored["models"], wanted["models"], strict=True):
        if old["data_sha256"] != new["data_sha256"]:
            return f"other images ({old['images']} of them)"
        if old["weights_sha256"] != new["weights_sha256"]:
            return "other weights"
        if old["wrappers"] != new["wrappers"]:
            return "other defences or ensemble weights"
        # The same weights behind other preprocessing are another model.
        tolerance = 1e-2 * max(map(abs, old["first_logits"]), default=0)
        if any(abs(a - b) > tolerance for a, b in zip(old["first_logits"], new["first_logits"], strict=False)):
            return "a model that gives other logits"
    old_plan, new_plan = stored["plan"], wanted["plan"]
    if len(old_plan["cells"]) != len(new_plan["cells"]):
        return "other methods, steps or eps"
    for old, new in (*zip(old_plan["cells"], new_plan["cells"], strict=True), (old_plan, new_plan)):
        for name in old.keys() - {"cells"}:
            if old[name] != new.get(name):
                return f"{name} = {old[name]}, not {new.get(name)}"
        for name in new.keys() - old.keys():
            if new[name] not in (None, _UNSAID.get(name)):
                return f"no {name}"
    return None
