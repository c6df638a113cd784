"""Navigation, styling and messages, the same on every page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import streamlit as st

from fwcore.errors import FwcoreError
from fwcore.figures.exports import Exports
from fwcore.paths import APP_ROOT, cache_folder, data_folder, runs_folder

_PAGES = {
    "attack": ("Attack", "Attack one image and watch every step."),
    "pixels": ("Pixels", "Find the fewest pixels that flip an image, and edit them."),
    "compare": ("Compare", "Race methods, norms and step rules on one image."),
    "learn": ("Learn", "The attacks, small enough to see."),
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
    with problems_shown():
        yield


@contextmanager
def problems_shown() -> Iterator[None]:
    """A fragment needs its own, or Streamlit would catch the error first and hide its text."""
    try:
        yield
    except FwcoreError as error:
        problem(str(error))


def visitor_address() -> str | None:
    """It survives a reload. None is whoever sits at the server."""
    return st.context.ip_address


def problem(message: str) -> None:
    """An error as plain text: st.error would render a file name as Markdown. Visitors see no folder of the server."""
    if visitor_address():
        for folder, name in (runs_folder(), "FWCORE_RUNS"), (data_folder(), "FWCORE_DATA"), (cache_folder(), "cache"):
            message = message.replace(str(folder), f"[the server's {name} folder]")
    st.html(f'<div class="fw-banner fw-problem" role="alert">{escape(message)}</div>')


def note(text: str) -> None:
    """A caption that may quote a user's names, which st.caption would render as Markdown."""
    st.html(f'<div class="fw-note fw-caption">{escape(text)}</div>')


def banner(tone: str, headline: str, detail: str, facts: dict[str, str] | None = None) -> None:
    listed = "".join(f"<span><span>{escape(name)}</span> {escape(fact)}</span>" for name, fact in (facts or {}).items())
    st.html(
        f'<div class="fw-banner fw-{tone}" role="status"><strong>{escape(headline)}</strong>'
        f'{escape(detail)}<div class="fw-facts">{listed}</div></div>'
    )


def chart(figure: Any, key: str) -> None:
    st.plotly_chart(figure, key=key, config={"displayModeBar": False})


def card(title: str, note: str, figure: Any) -> None:
    with st.container(border=True, height="stretch", gap="xsmall"):
        st.subheader(title, anchor=False)
        st.caption(note)
        chart(figure, title)


def cards(charts: Mapping[str, tuple[str, Any]]) -> None:
    """Two to a row."""
    for place, (title, (note, figure)) in enumerate(charts.items()):
        if place % 2 == 0:
            columns = st.columns(2)
        with columns[place % 2]:
            card(title, note, figure)


def table(header: Iterable[str], rows: Iterable[Sequence[object]], tall: bool = True) -> None:
    """The cells are HTML."""
    head = "".join(f"<th>{title}</th>" for title in header)
    body = "".join(f"<tr><th>{first}</th>{''.join(f'<td>{cell}</td>' for cell in rest)}</tr>" for first, *rest in rows)
    html = f'<table class="fw-table"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    st.html(f'<div class="fw-scroll{"" if tall else " fw-short"}">{html}</div>')


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def download_buttons(exports: Exports, key: str) -> None:
    with st.container(horizontal=True):
        for name, make in exports.items():
            st.download_button(name, make, name, key=f"{key}:{name}", icon=":material/download:", on_click="ignore")
