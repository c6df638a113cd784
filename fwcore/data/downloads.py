"""Public files that are fetched on first use."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch
from tqdm import tqdm

from fwcore.errors import DownloadError, InputError
from fwcore.paths import cache_folder, data_folder, written_whole

# The app sets this in its worker thread, to show a download's progress on the page.
download_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("download_listener", default=None)


class _ReportingBar(tqdm):  # type: ignore[type-arg]
    def reset(self, total: Any = None) -> None:
        self.n = 0  # pooch calls this at the end, where tqdm would draw an empty bar

    def update(self, n: Any = 1) -> None:
        super().update(n)
        if (listener := download_listener.get()) and self.total:
            listener(self.desc, min(self.n / self.total, 1.0))


@dataclass(frozen=True)
class RemoteFile:
    name: str  # relative to the data folder
    url: str
    sha256_prefix: str = ""

    @property
    def path(self) -> Path:
        """In the data folder, unless that is read-only and lacks the file."""
        path = data_folder() / self.name
        nearest = next(place for place in (path, *path.parents) if place.exists())
        return path if nearest == path or os.access(nearest, os.W_OK) else cache_folder() / self.name

    def fetch(self) -> Path:
        """The local path, downloading first if needed. A file already in place is trusted."""
        path = self.path
        if path.is_file():
            return path
        try:
            with (
                written_whole(path) as scratch,
                _ReportingBar(total=1, desc=f"Downloading {self.name}", unit="B", unit_scale=True, delay=0.5) as bar,
            ):
                pooch.HTTPDownloader(progressbar=bar, timeout=30, chunk_size=1 << 16)(self.url, str(scratch), None)
                with scratch.open("rb") as file:
                    intact = hashlib.file_digest(file, "sha256").hexdigest().startswith(self.sha256_prefix)
                if not intact:
                    raise self._failure("its checksum is wrong")
        except DownloadError:
            raise
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"the server answered {status}" if status else error.strerror or "the connection failed"
            raise self._failure(cause) from error
        return path

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """For the code that loads it, whichever way that fails on a damaged file."""
        path = self.fetch()
        try:
            yield path
        except Exception as error:
            raise InputError(
                f"{path} is damaged or holds something else; delete it, and it downloads again."
            ) from error

    def _failure(self, cause: str) -> DownloadError:
        return DownloadError(
            f"Could not download {self.path.name} ({cause}); get it from {self.url} "
            f"and put it in {self.path.parent} under that name."
        )
