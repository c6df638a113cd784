"""The Learn page's sums, with numbers to edit."""

from collections.abc import Sequence
from typing import Any

import streamlit as st
import torch

from fwcore.evaluation.lessons import fgsm_example, pgd_example
from fwcore.geometry.norms import shrink
from fwcore.ui.url_state import UrlState, number

_NUMBERS: dict[str, tuple[str, float, float, tuple[float, ...]]] = {
    "fgsm_x": ("x", 0, 1, (0.2, 0.5, 0.9, 0.1)),
    "fgsm_g": ("g", -100, 100, (-2, 0.3, 0, 5)),
    "fgsm_eps": ("ε", 0, 1, (0.05,)),
    "pgd_x": ("x", 0, 1, (0.5, 0.5)),
    "pgd_g": ("first g", -100, 100, (1, 1)),
    "pgd_h": ("second g", -100, 100, (1, -1)),
    "pgd_eps": ("ε", 0, 1, (0.1,)),
    "pgd_alpha": ("α", 0, 1, (0.08,)),
    "ead_x": ("x", 0, 1, (0.5,)),
    "ead_z": ("z", 0, 1, (0.57,)),
    "ead_lambda": ("λ", 0, 1, (0.03,)),
}
EXAMPLE_FIELDS = {
    f"{name}{place}": number(lowest, highest, float(default))
    for name, (_, lowest, highest, defaults) in _NUMBERS.items()
    for place, default in enumerate(defaults)
}


def _inputs(state: UrlState, *names: str) -> list[list[float]]:
    values = []
    with st.container(horizontal=True):
        for name in names:
            label, lowest, highest, defaults = _NUMBERS[name]
            labels = [label + "₁₂₃₄"[place] * (len(defaults) > 1) for place in range(len(defaults))]
            limits: dict[str, Any] = {
                "min_value": float(lowest),
                "max_value": float(highest),
                "step": 0.01,
                "width": 92,
            }
            values.append(
                [st.number_input(text, **limits, **state.bind(f"{name}{i}")) for i, text in enumerate(labels)]
            )
    return values


def _vector(values: Sequence[float]) -> str:
    return "(" + ",\\ ".join(f"{value:.2f}" for value in values) + ")"


def worked_examples(state: UrlState) -> None:
    with st.container(border=True):
        st.subheader("FGSM: one signed step", anchor=False)
        image, gradient, (eps,) = _inputs(state, "fgsm_x", "fgsm_g", "fgsm_eps")
        signs, answer = torch.tensor(gradient).sign().tolist(), fgsm_example(image, gradient, eps)
        st.latex(rf"\mathrm{{clip}}\big({_vector(image)} + {eps:.2f} \cdot {_vector(signs)}\big) = {_vector(answer)}")
        st.caption("Only the gradient's sign counts. A value whose gradient is zero does not move.")
    with st.container(border=True):
        st.subheader("PGD: step, then project", anchor=False)
        image, first, second, (eps,), (size,) = _inputs(state, "pgd_x", "pgd_g", "pgd_h", "pgd_eps", "pgd_alpha")
        for k, (moved, projected) in enumerate(pgd_example(image, [first, second], eps, size)):
            step = rf"z^{{({k + 1})}} = x^{{({k})}} + \alpha\,\mathrm{{sign}}(g) = {_vector(moved)}"
            st.latex(rf"{step} \qquad x^{{({k + 1})}} = \mathrm{{project}}(z^{{({k + 1})}}) = {_vector(projected)}")
        st.caption("The projection pulls each value back to within ε of the original, and into [0, 1].")
    with st.container(border=True):
        st.subheader("EAD: shrinkage", anchor=False)
        (x,), (z,), (threshold,) = _inputs(state, "ead_x", "ead_z", "ead_lambda")
        change = float(shrink(torch.tensor(z - x), threshold))
        st.latex(rf"x + \mathrm{{sign}}(z - x)\max(|z - x| - \lambda,\ 0) = {x:.2f} {change:+.2f} = {x + change:.2f}")
        st.caption("A change smaller than λ becomes exactly zero, which is what makes the result sparse.")
