"""Visitors share work, and cannot stop each other's."""

import threading
from html import unescape

import pytest
from streamlit.testing.v1 import AppTest

from fwcore.ui import shell


def live_page():
    import streamlit as st

    from fwcore.ui.live import job_for

    st.session_state["job"] = job_for("page", st.session_state["request"], st.session_state["work"])


def test_identical_requests_run_once_and_only_stop_when_all_have_left():
    started, release = [], threading.Event()

    def work(request, job):
        started.append(request)
        while not release.wait(0.005):
            job.report(None)
        return request

    def ask(visitor, request):
        visitor.session_state["request"], visitor.session_state["work"] = request, work
        return visitor.run(timeout=30).session_state["job"]

    first, second = AppTest.from_function(live_page), AppTest.from_function(live_page)
    shared = ask(first, "same")
    assert ask(second, "same") is shared
    own = ask(first, "private")
    assert not shared.finished(within=0.7)
    ask(second, "other")
    assert shared.finished(within=15)
    release.set()
    assert own.finished(within=15)
    assert (shared.result, own.result, sorted(started)) == (None, "private", ["other", "private", "same"])


def sweep_page():
    from pathlib import Path

    import streamlit as st

    from fwcore.ui import background

    if folder := st.session_state.get("start"):
        background.start(Path(folder), st.session_state["work"])
    background.watch(Path("first"), lambda: None)


def test_only_its_owner_and_the_lecturer_may_cancel_a_sweep(monkeypatch):
    release = threading.Event()

    def visit(address, start=None):
        monkeypatch.setattr(shell, "visitor_address", lambda: address)
        page = AppTest.from_function(sweep_page)
        page.session_state["start"], page.session_state["work"] = start, lambda job: release.wait(30)
        return page.run(timeout=30)

    try:
        assert len(visit("owner", "first").button) == 1
        assert len(visit("other").button) == 0
        assert len(visit(None).button) == 1
        assert "already have a sweep" in visit("owner", "second").toast[0].value
    finally:
        release.set()


@pytest.mark.parametrize("address", [None, "student"])
def test_an_error_names_the_servers_folder_only_to_the_lecturer(address, monkeypatch, tmp_path):
    shown = []
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path))
    monkeypatch.setattr(shell, "visitor_address", lambda: address)
    monkeypatch.setattr(shell.st, "html", shown.append)
    shell.problem(f"Put it in {tmp_path}/checkpoints.")
    folder = "[the server's FWCORE_DATA folder]" if address else tmp_path
    assert f"Put it in {folder}/checkpoints." in unescape(shown[0])
