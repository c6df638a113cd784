"""Telling whether stored work was done on the same weights and images."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def sha256_of(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))  # a lone value may have stride 0
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()
