"""Images as HTML. st.image may re-encode and blur; here each pixel arrives as it is."""

from base64 import b64encode
from html import escape

import torch
from torch import Tensor

from fwcore.data.image_files import png, to_bytes
from fwcore.figures.perturbation import magnified

_THUMBNAIL_SIDE = 112
MOST_RINGS = 10  # more would hide the picture


def data_uri(pixels: Tensor) -> str:
    return "data:image/png;base64," + b64encode(png(pixels)).decode()


def thumbnail(pixels: Tensor) -> str:
    """A small image stays as it is."""
    factor = -(-max(pixels.shape) // _THUMBNAIL_SIDE)
    return data_uri(torch.nn.functional.avg_pool2d(pixels.float(), factor, ceil_mode=True).round().byte())


def ringed_picture(
    pixels: Tensor, alt: str, changed: Tensor, most_rings: int = MOST_RINGS, heat: Tensor | None = None
) -> str:
    """An 8-bit image with a ring round each pixel in the mask `changed`, and `heat` laid over it in red."""
    _, height, width = pixels.shape
    places = changed.any(0).nonzero()
    diameter = (4.0 if len(places) <= 3 else 2.6) / min(width, 48)
    overlay = "".join(
        f'<span class="fw-ring" style="top:{(row + 0.5) / height:.2%};left:{(column + 0.5) / width:.2%};'
        f'width:{diameter:.2%}"></span>'
        for row, column in (places.tolist() if len(places) <= most_rings else ())
    )
    if heat is not None:
        strength = heat / heat.max().clamp_min(1e-30)
        veil = to_bytes(torch.stack([strength.sqrt(), 0 * heat, 0 * heat, 0.45 + 0.55 * strength]))
        overlay = f'<img class="fw-heat" alt="Gradient" src="{data_uri(veil)}">{overlay}'
    return f'<div class="fw-frame"><img alt="{escape(alt)}" src="{data_uri(pixels)}">{overlay}</div>'


def triptych(
    original: Tensor, adversarial: Tensor, delta: Tensor, before: str, after: str, flipped: bool, rings: bool
) -> str:
    """`original` and `delta` are floats; `adversarial` is the 8-bit image that a user would save."""
    perturbation, factor = magnified(delta)
    ringed = (delta != 0) & rings
    panels = (
        ("Original", to_bytes(original), ringed & False, f"<b>{escape(before)}</b>"),
        ("Adversarial", adversarial, ringed, f'<b class="{"fw-changed" * flipped}">{escape(after)}</b>'),
        ("Perturbation", perturbation, ringed, f'<b title="Grey is unchanged">scaled ×{factor:.3g}</b>'),
    )
    figures = "".join(
        f'<figure><span class="fw-note">{title}</span>{ringed_picture(pixels, title, mask)}'
        f"<figcaption>{caption}</figcaption></figure>"
        for title, pixels, mask, caption in panels
    )
    return f'<div class="fw-triptych">{figures}</div>'
