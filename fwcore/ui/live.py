"""A visitor's running job: replaced when the controls change, and redrawn until it ends."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar
from uuid import uuid4

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.jobs import LIVE, Job

Request = TypeVar("Request", bound=Hashable)
Outcome = TypeVar("Outcome")

_QUICK = 0.8  # seconds; a job that ends within this is drawn once, finished
_REFRESH = 0.4
_PATIENCE = 10
_REMEMBERED, _REMEMBERED_BYTES = 24, 512 << 20

# Identical requests are computed once. An upload is part of its request, so only its holder can ask for it.
_shared: dict[Hashable, Job[Any]] = {}
_sharing = Lock()


def _visitor() -> str:
    return str(st.session_state.setdefault("visitor", uuid4().hex))


def _is_usable(job: Job[Any]) -> bool:
    return job.result is not None if job.finished() else job.is_wanted()


def _forget_oldest() -> None:
    held = 0
    for newer, (key, job) in enumerate(reversed(list(_shared.items()))):
        held += job.result_bytes
        if job.finished() and (newer >= _REMEMBERED or held > _REMEMBERED_BYTES):
            del _shared[key]


def job_for(page: str, request: Request, work: Callable[[Request, Job[Outcome]], Outcome]) -> Job[Outcome]:
    """A new request withdraws the visitor's last one, and so does looking away for a while."""
    jobs: dict[str, tuple[Any, Job[Any]]] = st.session_state.setdefault("live_jobs", {})
    previous, job = jobs.get(page, (None, None))
    if job is None or previous != request or not (job.error or _is_usable(job)):
        if job:
            job.wanted_by(_visitor(), 0)
        with _sharing:
            job = _shared.pop((work, request), None)
            if job is None or not _is_usable(job):
                job = LIVE.submit(lambda job: work(request, job), _visitor())
            _shared[work, request] = job
            _forget_oldest()
        jobs[page] = (request, job)
    job.wanted_by(_visitor(), _PATIENCE)
    return job


def follow(
    page: str, job: Job[Outcome], finished: Callable[[Outcome], None], so_far: Callable[[Any], None] | None = None
) -> None:
    """Draw the job's result; until then its place in line, and its progress if `so_far` can draw that."""
    running = not job.finished(within=_QUICK)

    @st.fragment(run_every=_REFRESH if running else None)
    @shell.problems_shown()
    def view() -> None:
        job.wanted_by(_visitor(), _PATIENCE)
        if running and job.finished():
            st.rerun()
        progress, download, place = job.progress, job.download, job.line.place(job)
        if running and download:
            shell.banner("running", f"{download[0]}…", "This happens once.")
            st.progress(download[1])
        elif running and so_far and progress is not None:
            so_far(progress)
        elif running:
            shell.banner("running", f"Number {place} in line" if place else "Working…", "Change any control to cancel.")
        elif job.result is not None:
            finished(job.result)
        elif job.error:
            shell.problem(job.error)
            if st.button("Try again", key=f"again:{page}"):
                del st.session_state["live_jobs"][page]
                st.rerun()

    view()
