"""A photograph of a digit in ink, redrawn as MNIST would have it: bright, 20 pixels tall and centred by mass."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

_WORKING_SIDE = 480
_DIGIT_SHARE, _STROKE_SHARE = 20 / 28, 0.125  # of the frame, and of the digit


def _scaled(picture: Image.Image, longest: int) -> Tensor:
    width, height = (max(1, round(side * longest / max(picture.size))) for side in picture.size)
    return torch.tensor(np.asarray(picture.resize((width, height)))).float()


def is_on_paper(picture: Image.Image, fits: bool) -> bool:
    """A picture that `fits` the model may be our own, with a background that an attack has lifted."""
    grey = _scaled(picture, max(picture.size) if fits else 64)
    if fits:
        return bool(grey.median() > max(float(grey.mean()), 128))
    # Against the local level, so that a shadow across the page does not count as ink.
    window = F.pad(grey[None], [10] * 4, mode="replicate").unfold(1, 21, 1).unfold(2, 21, 1).flatten(3)
    return bool((grey - window.median(3).values).pow(3).sum() < 0)


def _widened(values: Tensor, reach: int) -> Tensor:
    for size, padding in (((2 * reach + 1, 1), (reach, 0)), ((1, 2 * reach + 1), (0, reach))):
        values = F.max_pool2d(values[None], size, 1, padding)[0]
    return values


def redrawn(picture: Image.Image, side: int) -> Image.Image:
    grey = _scaled(picture, _WORKING_SIDE)
    # Dark patches wider than a stroke count as paper, and so does a strip of desk, once it is extended outwards.
    reach = _WORKING_SIDE // 8
    extended = F.pad(grey[None], [2 * reach] * 4, mode="replicate")[0]
    paper = -_widened(-_widened(extended, reach), reach)[2 * reach : -2 * reach, 2 * reach : -2 * reach]
    ink = 1 - grey / paper.clamp_min(1)
    ink = (2.5 * ink / ink.max().clamp_min(0.05) - 0.75).clamp(0, 1)
    if not len(places := (ink > 0.5).nonzero().float()):
        return Image.new("L", (side, side))
    # The outermost ink may be a speck.
    low, high = places.quantile(torch.tensor([0.02, 0.98]), 0)
    near = ((places >= low - (high - low).max() / 4) & (places <= high + (high - low).max() / 4)).all(1)
    (top, left), (bottom, right) = (corner.long().tolist() for corner in places[near].aminmax(dim=0))
    ink = ink[top : bottom + 1, left : right + 1]
    outline = F.pad(ink, [1] * 4).diff(dim=0).abs().sum() + F.pad(ink, [1] * 4).diff(dim=1).abs().sum()
    reach = max(0, round(float(_STROKE_SHARE * max(ink.shape) - 2.5 * ink.sum() / outline) / 2))
    ink = _widened(F.pad(ink, [reach] * 4), reach)

    scale = _DIGIT_SHARE * side / max(ink.shape)
    size = (max(1, round(scale * ink.shape[1])), max(1, round(scale * ink.shape[0])))
    digit = Image.fromarray((255 * ink).byte().numpy()).resize(size, Image.Resampling.LANCZOS)
    centre = [float((ink.sum(axis) * torch.arange(ink.shape[1 - axis])).sum() / ink.sum()) for axis in (0, 1)]
    frame = Image.new("L", (side, side))
    frame.paste(digit, (round(side / 2 - scale * centre[0]), round(side / 2 - scale * centre[1])))
    return frame
