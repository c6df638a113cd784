"""Faster calls that give the same answers as recorded ones."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fwcore.models.tuning.fusion import Layer
from fwcore.models.tuning.tape import Call, Tape, mapped

_MOST_TOKENS = 1024  # plain attention keeps a tokens × tokens matrix for every head
_ON_AMD = torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def _float32_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Large products go through oneDNN: on AMD processors the default, MKL, runs at half its speed."""
    input = input.to(weight.dtype)
    if _ON_AMD and input.is_cpu and min(input.numel() // weight.shape[1], *weight.shape) >= 128:
        return F.linear(input.contiguous().to_mkldnn(), weight, bias).to_dense()
    return F.linear(input, weight, bias)


def _plain_attention(query: Tensor, key: Tensor, value: Tensor, **_: Any) -> Tensor:
    """In bfloat16 on a CPU this is three times as fast as the fused operator."""
    return torch.softmax(query.mul(query.shape[-1] ** -0.5) @ key.mT, -1) @ value


def _mean_of_each_map(features: Tensor, *_: Any, **__: Any) -> Tensor:
    """A mean's gradient is written out channels first, and is then slow to add to the others. A sum's is a view."""
    return features.sum((2, 3), keepdim=True) / (features.shape[2] * features.shape[3])


def _averages_each_map(call: Call, tape: Tape) -> bool:
    if call.name not in ("mean", "adaptive_avg_pool2d") or "dtype" in call.kwargs or call.inputs != list(call.args[:1]):
        return False
    before, after = tape.shapes[call.inputs[0]], tape.shapes[call.outputs[0]]
    over_maps = call.name != "mean" or call.args[1:2] in (((2, 3),), ([2, 3],), ((-2, -1),), ([-2, -1],))
    return over_maps and len(before) == 4 and after == (*before[:2], 1, 1)


def is_linear(step: Call | Layer) -> bool:
    """With weights of its own."""
    return isinstance(step, Call) and step.function is F.linear and step.inputs == list(step.args[:1])


def faster(call: Call, tape: Tape, dtype: torch.dtype) -> Call:
    if call.function is Tensor.view and not isinstance(call.args[-1], torch.dtype):
        return replace(call, function=Tensor.reshape)  # features are channels-last here
    if _averages_each_map(call, tape):
        return replace(call, function=_mean_of_each_map)
    if is_linear(call) and dtype == torch.float32:
        return replace(call, function=_float32_linear)
    if is_linear(call):
        return replace(call, args=mapped(lambda leaf: leaf.to(dtype) if isinstance(leaf, Tensor) else leaf, call.args))
    if call.function is F.scaled_dot_product_attention and dtype != torch.float32:
        usual = len(call.args) == len(call.inputs) == 3 and all(
            value in (None, 0) for value in call.kwargs.values() if not isinstance(value, Tensor)
        )
        masked = any(isinstance(value, Tensor) for value in call.kwargs.values())
        if usual and not masked and tape.shapes[call.inputs[1]][-2] <= _MOST_TOKENS:
            return replace(call, function=_plain_attention)
    return call
