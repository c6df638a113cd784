"""Consecutive fused layers as one node of autograd, with a hand-written backward pass."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fwcore.models.tuning.fusion import Layer
from fwcore.models.tuning.kernels import blank_features, kernel_for
from fwcore.models.tuning.tape import Slot

_aten = torch.ops.aten


class Stretch:
    def __init__(self, layers: Sequence[Layer], needed: Collection[Slot], dtype: torch.dtype) -> None:
        """`needed` is read by later steps."""
        made = {layer.output for layer in layers}
        self.inputs = list(dict.fromkeys(slot for layer in layers for slot in layer.inputs if slot not in made))
        self.outputs = [layer.output for layer in layers if layer.output in needed]
        self.dtype = dtype
        self.layers = [(layer, kernel_for(layer.filter, dtype)) for layer in layers]
        self.last_reader = {slot: layer for layer in layers for slot in layer.inputs if slot not in needed}

    def __call__(self, values: dict[Slot, Tensor], batch: int) -> None:
        outputs = _Node.apply(self, *(values[slot] for slot in self.inputs))
        values.update(zip(self.outputs, outputs, strict=True))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stretch: Stretch, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(stretch.inputs, inputs, strict=True))
        values = {slot: tensor.to(stretch.dtype, memory_format=torch.channels_last) for slot, tensor in given.items()}
        kept, context.unpooled = [], {}
        for layer, kernel in stretch.layers:
            source = (given if kernel.reads_float32 and layer.source in given else values)[layer.source]
            skip = None if layer.skip is None else values[layer.skip]
            output = kernel.forward(source, skip, layer.relu)
            if layer.pool:
                context.unpooled[layer] = output.shape
                output, places = _aten.max_pool2d_with_indices.default(output, *layer.pool)
            if any(context.needs_input_grad):
                kept += ([places] if layer.pool else []) + [output] * layer.relu
            values[layer.output] = output
            for slot in layer.inputs:
                if stretch.last_reader.get(slot) is layer:
                    values.pop(slot, None)
        context.save_for_backward(*kept)
        context.stretch = stretch
        return tuple(values[slot] for slot in stretch.outputs)

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        stretch, kept = context.stretch, list(context.saved_tensors)
        # Copies, since everything below works in place.
        totals = {
            slot: gradient.clone(memory_format=torch.channels_last)
            for slot, gradient in zip(stretch.outputs, given, strict=True)
        }
        for layer, kernel in reversed(stretch.layers):
            activation, places = kept.pop() if layer.relu else None, kept.pop() if layer.pool else None
            if (gradient := totals.pop(layer.output, None)) is None:
                continue
            if layer.relu:  # before the pooling is undone, while the map is small
                _aten.threshold_backward.grad_input(gradient, activation, 0, grad_input=gradient)
            if layer.pool:
                unpooled = blank_features(context.unpooled[layer], gradient)
                gradient = _aten.max_pool2d_with_indices_backward.grad_input(
                    gradient, unpooled, *layer.pool, places, grad_input=unpooled
                )
            totals[layer.source] = kernel.backward(gradient, totals.get(layer.source))
            if layer.skip is not None:
                totals[layer.skip] = totals[layer.skip].add_(gradient) if layer.skip in totals else gradient
        return None, *map(totals.get, stretch.inputs)
