"""Controls whose values live in the URL, as stable names rather than labels."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import streamlit as st

from fwcore.attacks.settings import MAX_EPS
from fwcore.names import format_eps, parse_eps


@dataclass(frozen=True)
class Field:
    default: Any
    parse: Callable[[str], Any]  # raises ValueError
    show: Callable[[Any], str] = str


class LinkError(ValueError):
    """For a field that can say more than that its value is not valid."""


def require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def choice(options: Collection[str], default: str | None) -> Field:
    return Field(default, lambda text: require(text in options, text))


def whole(lowest: int, highest: int, default: int | None) -> Field:
    return Field(default, lambda text: require(lowest <= int(text) <= highest, int(text)))


def number(lowest: float, highest: float, default: float | None) -> Field:
    return Field(default, lambda text: require(lowest <= float(text) <= highest, float(text)), "{:g}".format)


def flag(default: bool) -> Field:
    return Field(default, lambda text: require(text in ("0", "1"), text == "1"), lambda value: str(int(value)))


def several(item: Field, default: list[Any] | None) -> Field:
    return Field(
        default,
        lambda text: list(dict.fromkeys(item.parse(part) for part in text.split(",") if part)),
        lambda values: ",".join(map(item.show, values)),
    )


EPS = Field(None, lambda text: require(0 <= parse_eps(text) <= MAX_EPS, parse_eps(text)), format_eps)


class UrlState:
    def __init__(self, page: str, fields: Mapping[str, Field]) -> None:
        self._page, self._fields = page, fields

    def __getitem__(self, name: str) -> Any:
        return st.session_state[f"{self._page}:{name}"]

    def __setitem__(self, name: str, value: Any) -> None:
        st.session_state[f"{self._page}:{name}"] = value

    def load(self) -> None:
        """Take the values from the URL on arrival and after Back or Forward; otherwise keep them."""
        session, url = st.session_state, st.query_params.to_dict()
        # A control can change before the browser has heard of the last URL, and the control is newer.
        touched = session.pop("url_touched", False)
        known = self._page in session.setdefault("url_pages", set())
        follow_url = not known or (bool(url) and not touched and url != session.get("url_written"))
        session["url_pages"].add(self._page)
        ignored = []
        for name, field in self._fields.items():
            # Streamlit forgets a widget that it did not draw, so the values are kept apart as well.
            self[name] = session.get(f"{self._page}:{name}", session.get(f"{self._page}:{name}:kept", field.default))
            if follow_url:
                try:
                    self[name] = field.parse(url[name]) if name in url else field.default
                except LinkError as error:
                    self[name] = field.default
                    st.warning(str(error))
                except ValueError:
                    self[name] = field.default
                    ignored.append(name)
        if ignored:
            st.warning(f"The link's value for {' and '.join(ignored)} is not valid, so the default is used.")

    def store(self, only: Collection[str] | None = None) -> None:
        url = {}
        for name, field in self._fields.items():
            st.session_state[f"{self._page}:{name}:kept"] = self[name]
            unsaid = self[name] is None or self[name] == [] == field.default
            if not unsaid and (only is None or name in only):
                url[name] = field.show(self[name])
        if url != st.query_params.to_dict():
            st.query_params.from_dict(url)
        st.session_state["url_written"], st.session_state["url_touched"] = url, False

    def change(self, **values: Any) -> None:
        """A callback for a control."""
        st.session_state["url_touched"] = True
        for name, value in values.items():
            self[name] = value

    def bind(self, name: str, **resets: Any) -> dict[str, Any]:
        """Keyword arguments that tie a widget to a field. Changing it also applies `resets`."""
        return {"key": f"{self._page}:{name}", "on_change": lambda: self.change(**resets)}
