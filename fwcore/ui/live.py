"""One visitor's running job: replaced when the controls change, and redrawn until it ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.jobs import LIVE, Job

Request = TypeVar("Request")
Outcome = TypeVar("Outcome")

_QUICK = 0.6  # seconds; a job that ends within this is drawn once, finished
_REFRESH = 0.4
_PATIENCE = 10


def job_for(page: str, request: Request, work: Callable[[Request, Job[Outcome]], Outcome]) -> Job[Outcome]:
    """A new request cancels the one before it, and so does looking away for a while."""
    jobs: dict[str, tuple[Any, Job[Any]]] = st.session_state.setdefault("live_jobs", {})
    previous, job = jobs.get(page, (None, None))
    if job is None or previous != request or (job.finished() and not (job.result or job.error)):
        if job:
            job.cancel()
        job = LIVE.submit(lambda job: work(request, job))
        jobs[page] = (request, job)
    job.wanted_for(_PATIENCE)
    return job


def follow(page: str, job: Job[Outcome], so_far: Callable[[Any], None], finished: Callable[[Outcome], None]) -> None:
    running = not job.finished(within=_QUICK)

    @st.fragment(run_every=_REFRESH if running else None)
    def view() -> None:
        job.wanted_for(_PATIENCE)
        if running and job.finished():
            st.rerun()
        if running and (download := job.download):
            shell.banner("running", f"{download[0]}…", "This happens once.")
            st.progress(download[1])
        elif running:
            so_far(job.progress)
        elif job.result:
            finished(job.result)
        elif job.error:
            shell.problem(job.error)
            if st.button("Try again"):
                del st.session_state["live_jobs"][page]
                st.rerun()

    view()
