"""Work that outlives a rerun, and the queue that shares the processor between visitors.

A rerun cannot stop a torch loop, so the work reports after every step. That is where it is cancelled,
and where it gives up its turn: a long job delays a short one by a moment, never by its whole length.
"""

import logging
import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import BoundedSemaphore, Condition, main_thread
from typing import Any, Generic, TypeVar

from fwcore.data.downloads import download_listener
from fwcore.errors import FwcoreError, InputError

Outcome = TypeVar("Outcome")

_TURN = 0.3  # seconds
_LIVE_FOR = 5  # seconds of computing, after which a job is no longer quick, and waits with the sweeps


class _Cancelled(Exception):
    pass


class Line:
    """One job computes at a time, since it uses every core. Live jobs go ahead of background ones."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._waiting: list[Job[Any]] = []
        self._serving: Job[Any] | None = None
        self._since = 0.0

    def take_turn(self, job: "Job[Any]") -> None:
        """Returns once it is `job`'s turn, or nobody wants it any more."""
        with self._changed:
            if self._serving is job:
                outranked = job.background and any(not other.background for other in self._waiting)
                if not (outranked or (self._waiting and time.monotonic() - self._since > _TURN)):
                    return
                self.leave(job)
            self._waiting.append(job)
            self._waiting.sort(key=lambda other: other.background)
            while job.is_wanted() and (self._serving or self._waiting[0] is not job):
                self._changed.wait(0.5)
            self._waiting.remove(job)
            if job.is_wanted():
                self._serving, self._since = job, time.monotonic()
            self._changed.notify_all()

    def leave(self, job: "Job[Any]") -> None:
        with self._changed:
            if self._serving is job:
                job.seconds_served += time.monotonic() - self._since
                job.background |= job.seconds_served > _LIVE_FOR
                self._serving = None
                self._changed.notify_all()

    def place(self, job: "Job[Any]") -> int:
        """1 for the next in line; 0 for a job that is not waiting."""
        with self._changed:
            return self._waiting.index(job) + 1 if job in self._waiting else 0


class Job(Generic[Outcome]):
    def __init__(self, line: Line, background: bool, owner: Hashable) -> None:
        self.line, self.background, self.owner = line, background, owner
        self.seconds_served = 0.0
        self.result_bytes = 0  # as far as the work has said
        self.progress: Any = None
        self.download: tuple[str, float] | None = None
        self.result: Outcome | None = None
        self.error: str | None = None
        self.future: Future[None] = Future()
        self._wanted_until: dict[Hashable, float] = {owner: math.inf}

    def report(self, progress: Any) -> None:
        """Called by the work before it computes, and after each step."""
        self.progress, self.download = progress, None
        self.line.take_turn(self)
        if not self.is_wanted():
            raise _Cancelled

    def _report_download(self, title: str, fraction: float) -> None:
        self.line.leave(self)
        self.download = (title, fraction)
        if not self.is_wanted():
            raise _Cancelled

    def wanted_by(self, visitor: Hashable, seconds: float) -> None:
        """A job goes on while any visitor wants it. A closed tab cannot say that it has gone, so wishes lapse."""
        self._wanted_until[visitor] = time.monotonic() + seconds

    def is_wanted(self) -> bool:
        return main_thread().is_alive() and max(list(self._wanted_until.values())) > time.monotonic()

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
        finally:
            self.progress = None
            self.line.leave(self)


class Pool:
    def __init__(self, line: Line, places: int, background: bool = False) -> None:
        self._line, self._background = line, background
        self._executor = ThreadPoolExecutor(places)
        self._places = BoundedSemaphore(places)

    def submit(self, work: Callable[[Job[Outcome]], Outcome], owner: Hashable) -> Job[Outcome]:
        if not self._places.acquire(blocking=False):
            raise InputError("The server's queue is full; try again in a moment.")
        job: Job[Outcome] = Job(self._line, self._background, owner)
        job.future = self._executor.submit(job.run, work)
        job.future.add_done_callback(lambda _: self._places.release())
        return job


_LINE = Line()
LIVE = Pool(_LINE, places=96)
BACKGROUND = Pool(_LINE, places=6, background=True)
# By the folder that they write to. They belong to the server, so a reload or a closed tab leaves them running.
background_jobs: dict[str, Job[Any]] = {}
