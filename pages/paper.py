"""The Frank-Wolfe paper's tables and figures, reproduced."""

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.paper_view import conclusions_view, experiment_view
from fwcore.ui.url_state import UrlState, choice

PARTS = {
    "table3": "Table 3: the models",
    "table4": "Table 4: logistic regression",
    "table5": "Table 5: ResNet-56",
    "table6": "Table 6: ViT",
    "figures": "Figures 1–3: few-pixel flips",
}
state = UrlState("paper", {"show": choice(PARTS, "table5")})

with shell.page("paper"):
    state.load()
    st.title("The paper, reproduced", anchor=False)
    st.caption(
        "Korotkova and Katrutsa, *Empirical evaluation of the Frank-Wolfe methods for constructing white-box "
        "adversarial attacks*, [arXiv 2512.10936](https://arxiv.org/abs/2512.10936). "
        "The paper does not state its protocol; the one used here is inferred from its tables."
    )
    st.segmented_control(
        "Part",
        list(PARTS),
        format_func=PARTS.__getitem__,
        required=True,
        label_visibility="collapsed",
        **state.bind("show"),
    )
    state.store()
    part = state["show"]
    if part == "table3":
        experiment_view(part)
    elif part == "figures":
        st.subheader("VGG-19 at quarter width (bundled)", anchor=False)
        experiment_view("figures")
        st.subheader("VGG-19 at full width, as in the paper (downloads)", anchor=False)
        experiment_view("figures-vgg19")
    else:
        conclusions_view(part)
        experiment_view(part)
        experiment_view(f"{part}-defaults")
        experiment_view(f"{part}-l2")
        experiment_view(f"{part}-linf")
