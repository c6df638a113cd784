"""Navigation, styling and messages, the same on every page."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import streamlit as st

from fwcore.errors import FwcoreError
from fwcore.paths import APP_ROOT

_PAGES = {
    "attack": ("Attack", "bolt", "Attack one image and watch every step."),
    "sweep": ("Sweep", "ssid_chart", "Accuracy against ε over a whole test set."),
    "paper": ("Paper", "article", "The Frank-Wolfe paper's tables, reproduced."),
}


def navigation() -> Any:
    st.session_state["navigated"] = True
    pages = [
        st.Page(APP_ROOT / "pages" / f"{name}.py", title=title, icon=f":material/{icon}:", help=about)
        for name, (title, icon, about) in _PAGES.items()
    ]
    return st.navigation(pages, position="top")


@contextmanager
def page(name: str) -> Iterator[None]:
    if "navigated" not in st.session_state:
        # A deep link into a fresh server runs the page's file and skips app.py.
        navigation()
        st.rerun()
    st.set_page_config(f"{_PAGES[name][0]} · fwcore", str(Path(__file__).with_name("icon.svg")), layout="wide")
    st.logo(str(Path(__file__).with_name("logo.svg")), size="large")
    st.html(Path(__file__).with_name("style.css"))
    try:
        yield
    except FwcoreError as error:
        problem(str(error))


def problem(message: str) -> None:
    """An error as plain text: st.error would render a file name as Markdown."""
    st.html(f'<div class="fw-banner fw-problem" role="alert">{escape(message)}</div>')


def chart(figure: Any, key: str) -> None:
    st.plotly_chart(figure, key=key, config={"displayModeBar": False})


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
