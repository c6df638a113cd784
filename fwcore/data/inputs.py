"""Checking the caller's images and labels."""

from typing import Any

import torch
from torch import Tensor

from fwcore.errors import InputError

_ROUNDING_NOISE = 1e-4


def check_batch(images: Any) -> None:
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.numel():
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        raise InputError(f"Images must be a non-empty tensor shaped [images, channels, height, width], not {found}.")


def checked_images(images: Any) -> Tensor:
    """Float32 NCHW in [0, 1]. Callers must not write to it: it may share the caller's memory."""
    check_batch(images)
    lowest, highest = (float(bound) for bound in images.detach().float().aminmax())
    if lowest != lowest:
        raise InputError("The images contain NaN; pixels must lie in [0, 1].")
    if lowest < -_ROUNDING_NOISE or highest > 1 + _ROUNDING_NOISE:
        remedy = "divide by 255" if lowest >= 0 and highest > 5 else "put any normalisation inside the model"
        raise InputError(f"Pixels must lie in [0, 1], but these range from {lowest:g} to {highest:g}; {remedy}.")
    pixels: Tensor = images.detach().float()
    return pixels.clamp(0, 1) if lowest < 0 or highest > 1 else pixels


def checked_classes(what: str, values: Any, count: int, classes: int | None = None) -> Tensor:
    """One class index for each image; a single number stands for all."""
    try:
        indices = torch.as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The {what} must be class indices, such as 3.") from error
    indices = indices.expand(count) if indices.ndim == 0 else indices
    if indices.shape != (count,) or (indices != indices.long()).any():
        raise InputError(f"Expected {count} whole-number {what}, one for each image; got shape {tuple(indices.shape)}.")
    if classes is not None and len(outside := indices[(indices < 0) | (indices >= classes)]):
        raise InputError(
            f"The model has classes 0 to {classes - 1}, but the {what} include {int(outside[0])}; count from 0."
        )
    return indices.long().clone()


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be at least 1, not {limit}.")
    return limit
