"""Watching a sweep that runs on the server."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

import streamlit as st

from fwcore.errors import InputError
from fwcore.ui import shell
from fwcore.ui.jobs import BACKGROUND, Job, background_jobs

_REFRESH = 1.5
_starting = Lock()


def is_running(folder: Path) -> bool:
    job = background_jobs.get(str(folder))
    return job is not None and not job.finished()


def start(folder: Path, work: Callable[[Job[Any]], Any]) -> None:
    """For a button's callback, where an exception would reach the visitor as a crash."""
    visitor = shell.visitor_address()
    with _starting:
        if is_running(folder):
            return
        if visitor and any(job.owner == visitor and not job.finished() for job in background_jobs.values()):
            st.toast("You already have a sweep running; wait for it or cancel it.")
            return
        try:
            job = BACKGROUND.submit(work, visitor)
        except InputError as error:
            st.toast(str(error))
            return
        background_jobs.pop(str(folder), None)  # the newest is last
        background_jobs[str(folder)] = job


def watch(folder: Path, show_results: Callable[[], None]) -> None:
    """Progress, time left and Cancel above the results, redrawn while the job runs."""
    running, job = is_running(folder), background_jobs.get(str(folder))

    @st.fragment(run_every=_REFRESH if running else None)
    @shell.problems_shown()
    def view() -> None:
        if running != is_running(folder):
            st.rerun()
        with st.container():  # always there, so that what follows keeps its place when the job ends
            if job and running:
                with st.container(horizontal=True, vertical_alignment="bottom"):
                    st.progress(*_progress(job))
                    if shell.visitor_address() in (None, job.owner):
                        st.button("Cancel", icon=":material/stop:", on_click=job.wanted_by, args=(job.owner, 0))
            elif job and job.error:
                shell.problem(job.error)
        show_results()

    view()


def _progress(job: Job[Any]) -> tuple[float, str]:
    if download := job.download:
        return download[1], download[0]
    if (progress := job.progress) is None:
        return 0.0, "Loading the models…"
    done, total, left = progress.done, progress.total, progress.seconds_left
    time_left = f" · about {shell.duration(left)} left" if left else ""
    return min(done / total, 1.0), f"Running: {int(done):,} of {total:,} images{time_left}"
