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
    "attack": ("Attack", "Attack one image and watch every step."),
    "sweep": ("Sweep", "Accuracy against ε over a whole test set."),
    "defences": ("Defences", "Watch a defence look strong, see why, and break it."),
    "paper": ("Paper", "The Frank-Wolfe paper's tables, reproduced."),
}


def navigation() -> Any:
    st.session_state["navigated"] = True
    # No icons: Streamlit would fetch a page's Material icon from Google, to use as the favicon.
    pages = [
        st.Page(APP_ROOT / "pages" / f"{name}.py", title=title, help=about) for name, (title, about) in _PAGES.items()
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


def banner(tone: str, headline: str, detail: str, facts: dict[str, str] | None = None) -> None:
    listed = "".join(f"<span><span>{escape(name)}</span> {escape(fact)}</span>" for name, fact in (facts or {}).items())
    st.html(
        f'<div class="fw-banner fw-{tone}" role="status"><strong>{escape(headline)}</strong>'
        f'{escape(detail)}<div class="fw-facts">{listed}</div></div>'
    )


def chart(figure: Any, key: str) -> None:
    st.plotly_chart(figure, key=key, config={"displayModeBar": False})


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
