"""What the attack tells a defence or a tuned model about the current forward pass, whatever wraps it in between."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Pass:
    draw: tuple[int, ...] | None = None  # fixes a random defence's coins; None tosses fresh ones
    bpda: bool = True  # whether gradients skip over steps that have none
    coarse: bool = False  # whether a tuned model may compute in bfloat16


current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)


@contextmanager
def during(forward_pass: Pass) -> Iterator[None]:
    token = current_pass.set(forward_pass)
    try:
        yield
    finally:
        current_pass.reset(token)


def uses_bpda() -> bool:
    return (current_pass.get() or Pass()).bpda


def is_coarse() -> bool:
    return (current_pass.get() or Pass()).coarse


def coins(images: Tensor) -> list[np.random.Generator]:
    """A generator for each image. Within an attack it depends on the image and the draw, never on the batch."""
    draw = (current_pass.get() or Pass()).draw
    if draw is None:
        return [np.random.default_rng(seed) for seed in torch.randint(2**62, (len(images),)).tolist()]
    levels = (images.detach() * 255).round().to("cpu", torch.int16).contiguous().numpy()
    return [np.random.default_rng([zlib.crc32(image.data), *draw]) for image in levels]
