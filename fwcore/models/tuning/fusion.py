"""Merging each convolution on a tape with the batch norm, the sum, the ReLU and the pooling that follow it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fwcore.models.tuning.kernels import Filter
from fwcore.models.tuning.tape import Call, Slot, Tape

_CONV = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_POOL = ("input", "kernel_size", "stride", "padding", "dilation", "ceil_mode")
_NORM = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")


@dataclass(eq=False)
class Layer:
    """output = pool(relu(filter(source) + skip))"""

    filter: Filter
    source: Slot
    output: Slot
    skip: Slot | None = None
    relu: bool = False
    pool: tuple[Any, ...] | None = None  # a max-pool's size, stride, padding, dilation and ceil_mode

    @property
    def inputs(self) -> list[Slot]:
        return [self.source] if self.skip is None else [self.source, self.skip]


def fused(tape: Tape) -> list[Call | Layer]:
    uses = Counter([tape.output, *(slot for call in tape.calls for slot in call.inputs)])
    steps: dict[int, Call | Layer] = {}  # by id, in order
    open_layers: dict[Slot, Layer] = {}  # those whose output only one call reads
    for call in tape.calls:
        feeders = [open_layers[slot] for slot in sorted(call.inputs) if slot in open_layers]
        layer = _as_layer(call, tape)
        if layer is None and feeders and _absorb(feeders[-1], call, tape):
            layer = feeders[-1]
            del steps[id(layer)]
        steps[id(layer or call)] = layer or call
        if layer:
            layer.output = call.outputs[0]
            if uses[layer.output] == 1:
                open_layers[layer.output] = layer
    return list(steps.values())


def _named(names: tuple[str, ...], call: Call) -> dict[str, Any]:
    return dict(zip(names, call.args, strict=False)) | call.kwargs


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else (list(value) * 2)[:2]


def _as_layer(call: Call, tape: Tape) -> Layer | None:
    if call.function is not torch.conv2d or len(call.inputs) != 1 or call.inputs[0] not in tape.from_images:
        return None
    given = _named(_CONV, call)
    weight, padding, dilation = given["weight"], given.get("padding", 0), _pair(given.get("dilation", 1))
    if not isinstance(weight, Tensor) or weight.dtype != torch.float32 or len(tape.shapes[call.inputs[0]]) != 4:
        return None
    if isinstance(padding, str):
        reach = [step * (size - 1) * (padding == "same") for step, size in zip(dilation, weight.shape[2:], strict=True)]
        if any(length % 2 for length in reach):
            return None
        padding = [length // 2 for length in reach]
    geometry = (_pair(padding), _pair(given.get("stride", 1)), dilation, given.get("groups", 1))
    source, output = call.inputs[0], call.outputs[0]
    return Layer(Filter(weight, given.get("bias"), geometry, tape.shapes[source][1:]), source, output)


def _absorb(layer: Layer, call: Call, tape: Tape) -> bool:
    if call.name in ("relu", "relu_"):
        layer.relu = True
        return True
    if call.name == "max_pool2d" and layer.pool is None:
        given = _named(_POOL, call)
        size, stride = given["kernel_size"], given.get("stride") or given["kernel_size"]
        spacing = (size, stride, given.get("padding", 0), given.get("dilation", 1))
        layer.pool = (*map(_pair, spacing), given.get("ceil_mode", False))
        return True
    if layer.skip is not None or layer.relu or layer.pool:
        return False
    if call.name in ("add", "add_", "__add__", "__iadd__") and len(call.inputs) == 2 and not call.kwargs:
        first, second = call.inputs
        if tape.shapes[first] == tape.shapes[second] and {first, second} <= tape.from_images:
            layer.skip = second if first == layer.output else first
        return layer.skip is not None
    if call.function is torch.nn.functional.batch_norm and len(call.inputs) == 1:
        given = _named(_NORM, call)
        if not given["training"]:
            layer.filter.fold(*(given[name] for name in ("running_mean", "running_var", "eps", "weight", "bias")))
            return True
    return False
