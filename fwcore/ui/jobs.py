"""Work that outlives a rerun. A rerun cannot stop a torch loop, so each job carries a cancel flag."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import BoundedSemaphore, Event, main_thread
from typing import Any, Generic, TypeVar

from fwcore.data.downloads import download_listener
from fwcore.errors import FwcoreError, InputError

Outcome = TypeVar("Outcome")


class _Cancelled(Exception):
    pass


class Job(Generic[Outcome]):
    def __init__(self) -> None:
        self.progress: Any = None
        self.download: tuple[str, float] | None = None
        self.result: Outcome | None = None
        self.error: str | None = None
        self._cancelled = Event()
        self._wanted_until = math.inf
        self.future: Future[None] = Future()

    def report(self, progress: Any) -> None:
        """Called by the work after each step; ends it if nobody wants it any more."""
        if self._cancelled.is_set() or time.monotonic() > self._wanted_until or not main_thread().is_alive():
            raise _Cancelled
        self.progress, self.download = progress, None

    def _report_download(self, title: str, fraction: float) -> None:
        self.report(self.progress)
        self.download = (title, fraction)

    def wanted_for(self, seconds: float) -> None:
        """Give up unless this is called again in time. A closed tab cannot say that it has gone."""
        self._wanted_until = time.monotonic() + seconds

    def cancel(self) -> None:
        self._cancelled.set()
        self.future.cancel()

    def finished(self, within: float = 0) -> bool:
        return self.future.done() or bool(wait([self.future], within).done)

    def run(self, work: Callable[["Job[Outcome]"], Outcome]) -> None:
        download_listener.set(self._report_download)
        try:
            self.result = work(self)
        except _Cancelled:
            pass
        except FwcoreError as error:
            self.error = str(error)
        except Exception:
            logging.getLogger(__name__).exception("A job failed")
            self.error = "Something went wrong in fwcore; the server's terminal has the details."


class Pool:
    def __init__(self, workers: int, places: int) -> None:
        self._executor = ThreadPoolExecutor(workers)
        self._places = BoundedSemaphore(places)

    def submit(self, work: Callable[[Job[Outcome]], Outcome]) -> Job[Outcome]:
        if not self._places.acquire(blocking=False):
            raise InputError("The server's queue is full; try again in a moment.")
        job: Job[Outcome] = Job()
        job.future = self._executor.submit(job.run, work)
        job.future.add_done_callback(lambda _: self._places.release())
        return job


LIVE = Pool(workers=2, places=64)
BACKGROUND = Pool(workers=1, places=16)
# By the folder that they write to. They belong to the server, so a reload or a closed tab leaves them running.
background_jobs: dict[str, Job[Any]] = {}
