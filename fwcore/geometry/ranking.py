"""Picking the largest values of each row, which is most of the cost of an ℓ1 oracle."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_FEW = 64  # for one value in this many, torch.topk keeps a heap and is quick


def largest(values: Tensor, count: int) -> Tensor:
    """The places of each row's `count` largest values, largest first."""
    size = values.shape[1]
    if not values.is_cpu or count * _FEW <= size:
        return values.topk(count).indices
    # NumPy sorts with vector instructions. A float32 with its place below it is a float64 of the same order.
    keys = values.float().numpy().view(np.uint32).astype(np.uint64)
    keys <<= 32
    keys += np.arange(size, dtype=np.uint64) + (1 << 52)  # no denormals, which a caller may have switched off
    keys.view(np.float64).partition(size - count)
    top = np.sort(keys[:, size - count :].view(np.float64)).view(np.int64)
    return torch.from_numpy(top[:, ::-1] & 0xFFFFFFFF)


def best_few(
    worth: Tensor, room: Tensor, suffice: Callable[[Tensor, Tensor], Tensor], guess: int
) -> tuple[Tensor, ...]:
    """The highest worths that have room, in order, with their rooms and places: as many as `suffice` asks for.

    Sorting every value would be the cost, and a few usually do.
    """
    worth, size, count = worth * room.sign(), worth.shape[1], max(1, guess)
    while True:
        places = largest(worth, count := min(size, count))
        ranked, rooms = worth.gather(1, places), room.gather(1, places)
        if count == size or bool((suffice(ranked, rooms) | (ranked[:, -1:] == 0)).all()):
            return ranked, rooms, places
        count *= 4
