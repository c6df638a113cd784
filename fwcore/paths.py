"""Where the app, the bundled assets and the downloads live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path, user_data_path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries app.py, pages/ and assets/ inside the package; a checkout has them beside it.
APP_ROOT = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parent
ASSETS = APP_ROOT / "assets"


def cache_folder() -> Path:
    return user_cache_path("fwcore")


def data_folder() -> Path:
    """The folder where downloads are kept and looked for first."""
    return Path(os.environ.get("FWCORE_DATA") or cache_folder()).expanduser().resolve()


def runs_folder() -> Path:
    """Where the app keeps its sweeps. They are results, so they do not belong in a cache."""
    return Path(os.environ.get("FWCORE_RUNS") or user_data_path("fwcore")).expanduser().resolve()


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
