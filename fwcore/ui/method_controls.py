"""The settings that only some methods have, the same on every page."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from fwcore.names import EAD_RULES, LOSS_TITLES, METHODS, STEP_RULE_TITLES, UNITS
from fwcore.ui.url_state import UrlState, choice, number, whole

MAX_RESTARTS = 10
METHOD_FIELDS = {
    "loss": choice(LOSS_TITLES, "ce"),
    "target": whole(0, 100_000, None),
    "step_rule": choice(STEP_RULE_TITLES, None),
    "restarts": whole(1, MAX_RESTARTS, 1),
    "confidence": number(0, 100, None),
    "beta": number(0, 100, None),
    "rule": choice(EAD_RULES, None),
    "unit": choice(UNITS, None),
    "seed": whole(0, 2**31, 0),
}


def _picker(label: str, titles: dict[str, str], default: str | None) -> Callable[..., object]:
    """With a `default`, the control may stay empty and shows that text."""
    return partial(st.selectbox, label, list(titles), None if default else 0, titles.__getitem__, placeholder=default)


def method_options(state: UrlState, methods: Sequence[str], classes: Sequence[str], **resets: Any) -> dict[str, Any]:
    """Draw the controls that mean something to any of `methods`; return their values, with the seed."""
    amount = partial(st.number_input, min_value=0.0, max_value=100.0, value=None, step=0.5)
    controls: dict[str, Callable[..., object]] = {
        "loss": _picker("Loss", LOSS_TITLES, None),
        "step_rule": _picker("Step rule", STEP_RULE_TITLES, "The method's default"),
        "restarts": partial(st.number_input, "Runs", 1, MAX_RESTARTS, help="Each further run starts at random."),
        "confidence": partial(amount, "Confidence κ", placeholder="0", help="The margin that a flip must have."),
        "beta": partial(amount, "Weight β of the ℓ1 penalty", placeholder="1"),
        "unit": _picker("Count", UNITS, UNITS["value"]),
        "rule": _picker("Decision rule", EAD_RULES, EAD_RULES["l1"]),
    }
    if state["target"] is not None and state["target"] >= len(classes):
        state["target"] = None
        st.warning("The link's target is not a class of this model, so any wrong class will do.")
    bound = state.bind("target", **resets)
    st.selectbox("Target class", range(len(classes)), None, classes.__getitem__, placeholder="Any wrong class", **bound)
    own = [name for name in controls if any(name in METHODS[method].options for method in methods)]
    for name in own:
        controls[name](**state.bind(name, **resets))
    st.number_input("Seed", 0, 2**31, **state.bind("seed", **resets))
    return {name: state[name] for name in (*own, "seed")}
