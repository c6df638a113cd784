"""Watching a sweep that runs on the server."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st

from fwcore.figures.exports import Exports
from fwcore.ui import shell
from fwcore.ui.jobs import BACKGROUND, Job, background_jobs

_REFRESH = 1.5


def is_running(folder: Path) -> bool:
    job = background_jobs.get(str(folder))
    return job is not None and not job.finished()


def start(folder: Path, work: Callable[[Job[Any]], Any]) -> None:
    if not is_running(folder):
        background_jobs.pop(str(folder), None)  # the newest is last
        background_jobs[str(folder)] = BACKGROUND.submit(work)


def watch(folder: Path, show_results: Callable[[], None]) -> None:
    """Progress, time left and Cancel above the results, redrawn while the job runs."""
    running, job = is_running(folder), background_jobs.get(str(folder))

    @st.fragment(run_every=_REFRESH if running else None)
    def view() -> None:
        if running != is_running(folder):
            st.rerun()
        with st.container():  # always there, so that what follows keeps its place when the job ends
            if job and running:
                with st.container(horizontal=True, vertical_alignment="bottom"):
                    st.progress(*_progress(job))
                    st.button("Cancel", icon=":material/stop:", on_click=job.cancel)
            elif job and job.error:
                shell.problem(job.error)
        show_results()

    view()


def _progress(job: Job[Any]) -> tuple[float, str]:
    if job.download:
        return job.download[1], job.download[0]
    if job.progress is None:
        return 0.0, "Loading the models…" if job.future.running() else "Waiting for another sweep to finish…"
    done, total, left = job.progress.done, job.progress.total, job.progress.seconds_left
    time_left = f" · about {shell.duration(left)} left" if left else ""
    return min(done / total, 1.0), f"Running: {int(done):,} of {total:,} images{time_left}"


def download_buttons(exports: Exports, key: str) -> None:
    with st.container(horizontal=True):
        for name, make in exports.items():
            st.download_button(name, make, name, key=f"{key}:{name}", icon=":material/download:", on_click="ignore")
