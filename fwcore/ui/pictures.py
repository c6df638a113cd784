"""Images as HTML. st.image may re-encode and blur; here each pixel arrives as it is."""

from base64 import b64encode
from html import escape

from torch import Tensor

from fwcore.data.image_files import png, to_bytes
from fwcore.figures.perturbation import magnified

MOST_RINGS = 10  # more would hide the picture


def data_uri(pixels: Tensor) -> str:
    return "data:image/png;base64," + b64encode(png(pixels)).decode()


def triptych(
    original: Tensor, adversarial: Tensor, delta: Tensor, before: str, after: str, flipped: bool, rings: bool
) -> str:
    """`original` and `delta` are floats; `adversarial` is the 8-bit image that a user would save."""
    perturbation, factor = magnified(delta)
    marks = _rings(delta) if rings else ""
    panels = (
        ("Original", to_bytes(original), "", f"<b>{escape(before)}</b>"),
        ("Adversarial", adversarial, marks, f'<b class="{"fw-changed" * flipped}">{escape(after)}</b>'),
        ("Perturbation", perturbation, marks, f'<b title="Grey is unchanged">scaled ×{factor:.3g}</b>'),
    )
    figures = "".join(
        f'<figure><span class="fw-note">{title}</span>'
        f'<div class="fw-frame"><img alt="{title}" src="{data_uri(pixels)}">{overlay}</div>'
        f"<figcaption>{caption}</figcaption></figure>"
        for title, pixels, overlay, caption in panels
    )
    return f'<div class="fw-triptych">{figures}</div>'


def _rings(delta: Tensor) -> str:
    _, height, width = delta.shape
    changed = (delta != 0).any(0).nonzero().tolist()
    if len(changed) > MOST_RINGS:
        return ""
    diameter = (4.0 if len(changed) <= 3 else 2.6) / width
    return "".join(
        f'<span class="fw-ring" style="top:{(row + 0.5) / height:.2%};left:{(column + 0.5) / width:.2%};'
        f'width:{diameter:.2%}"></span>'
        for row, column in changed
    )
