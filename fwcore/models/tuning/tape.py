"""A forward pass as a flat list of torch calls.

A TorchFunctionMode sees only its own thread. torch.fx would patch every nn.Module in the process,
and torch.export takes seconds.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fwcore.models.outputs import scores_in

_SEQUENCES = (tuple, list)
_RANDOM = ("rand", "bernoulli", "normal_", "uniform_", "multinomial", "poisson")
_SIZES = {"size", "shape", "numel", "__len__"}
_OTHER_FACTS = {"dim", "ndim", "dtype", "device", "is_cuda", "is_floating_point", "is_nested"}


class Slot(int):
    """Stands for a tensor that the pass computes. Slot 0 is the images."""


@dataclass(frozen=True)
class PerBatch:
    """A whole number that grows with the batch, such as the first size in `x.view(len(x), -1)`."""

    base: int
    slope: int


@dataclass(frozen=True)
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Slot]
    outputs: list[Slot]


@dataclass(frozen=True)
class Tape:
    calls: list[Call]
    shapes: list[torch.Size]  # of each slot, for one image
    output: Slot
    from_images: set[Slot]  # the others come from constants, and may have no batch
    sample: Tensor
    scores: Tensor  # for the sample
    sizes: list[int]  # in bytes, of the tensors that it made
    outline: list[Any]  # every call and constant, in a form that can be compared


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` on each leaf of nested arguments."""
    if isinstance(tree, _SEQUENCES):
        leaves = [mapped(function, *items) for items in zip(tree, *others, strict=True)]
        return leaves if isinstance(tree, list) else tuple(leaves)
    if isinstance(tree, dict):
        return {key: mapped(function, value, *(other[key] for other in others)) for key, value in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped(function, *((each.start, each.stop, each.step) for each in (tree, *others))))
    return function(tree, *others)


def tensors_in(output: Any) -> list[Tensor]:
    return [item for item in (output if isinstance(output, _SEQUENCES) else (output,)) if isinstance(item, Tensor)]


def draws_at_random(function: Any) -> bool:
    return function is torch.normal or str(getattr(function, "__name__", "")).startswith(_RANDOM)


def _checksum(constant: Tensor) -> tuple[Any, ...]:
    content = constant.cpu().contiguous()
    return constant.shape, zlib.crc32((content.view(torch.int16) if content.itemsize == 2 else content).numpy().data)


class _Recorder(TorchFunctionMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.tensors, self.versions = [images], [images._version]  # kept alive, so that no id is used twice
        self.slots, self.from_images = {id(images): Slot(0)}, {Slot(0)}
        self.calls: list[Call] = []
        self.outline: list[Any] = []
        self.faithful, self.read_sizes, self.selects = True, False, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.faithful:
            return func(*args, **kwargs)
        self.inputs: list[Slot] = []
        stand_ins = mapped(self._stand_in, args), mapped(self._stand_in, kwargs) if kwargs else {}
        output = func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        self.outline.append(name)
        if (outputs := tensors_in(output)) or name == "__setitem__":
            # Autograd is off inside a custom Function, whose own backward pass would be lost.
            self.faithful &= torch.is_grad_enabled() and not draws_at_random(func)
            if not (name.startswith("dropout") and output is args[0]):
                self.calls.append(Call(name, func, *stand_ins, self.inputs, self._new_slots(outputs)))
            if name == "__setitem__" and id(args[0]) in self.slots:
                self.versions[self.slots[id(args[0])]] = args[0]._version
        elif self.inputs:
            # Any other answer, such as .item(), may steer Python in ways that one pass does not show.
            self.faithful &= name in _SIZES or name in _OTHER_FACTS
            self.read_sizes |= name in _SIZES
        return output

    def _stand_in(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            self.outline.append(leaf)
            return leaf
        if (slot := self.slots.get(id(leaf))) is not None:
            self.faithful &= leaf._version == self.versions[slot]  # or it was written through a view
            self.inputs.append(slot)
            self.outline.append((slot,))
            return slot
        self.faithful &= leaf.grad_fn is None  # or code that we cannot see has made it
        constant = leaf.detach() if leaf.requires_grad else leaf
        self.outline.append(_checksum(constant))
        return constant

    def _new_slots(self, outputs: list[Tensor]) -> list[Slot]:
        slots, varies = [], not self.from_images.isdisjoint(self.inputs)
        for tensor in outputs:
            slots.append(slot := Slot(len(self.tensors)))
            self.slots[id(tensor)] = slot
            self.tensors.append(tensor)
            self.versions.append(tensor._version)
            if varies:
                self.from_images.add(slot)
                self.selects |= not tensor.is_floating_point()  # a mask or indices, so sizes may follow the data
        return slots


def _record_batch(model: nn.Module, sample: Tensor, count: int) -> tuple[Tape | None, bool]:
    with torch.enable_grad():
        images = sample.detach().requires_grad_().repeat(count, 1, 1, 1)
        with _Recorder(images) as recorder:
            output = model(images)
        scores = scores_in(output)
    slot = recorder.slots.get(id(scores)) or recorder.slots.get(id(output))
    if slot is None or not recorder.faithful or (recorder.read_sizes and recorder.selects):
        return None, False
    shapes = [tensor.shape for tensor in recorder.tensors]
    sizes = {tensor.data_ptr(): tensor.nbytes for tensor in reversed(recorder.tensors) if tensor.requires_grad}
    tape = Tape(
        recorder.calls,
        shapes,
        slot,
        recorder.from_images,
        sample,
        scores.detach(),
        list(sizes.values()),
        recorder.outline,
    )
    return tape, recorder.read_sizes


def _for_any_batch(of_one: Any, of_two: Any) -> Any:
    if type(of_one) is type(of_two) is int and of_one != of_two:
        return PerBatch(2 * of_one - of_two, of_two - of_one)
    if not (isinstance(of_one, Tensor) or of_one == of_two):
        raise ValueError("The pass depends on the batch size.")
    return of_one


def record(model: nn.Module, sample: Tensor) -> Tape | None:
    """None for a model whose passes may differ in more than their tensors."""
    tape, read_sizes = _record_batch(model, sample, 1)
    if tape is None or not read_sizes:
        return tape
    doubled, _ = _record_batch(model, sample, 2)
    if doubled is None or [call.name for call in tape.calls] != [call.name for call in doubled.calls]:
        return None
    calls = []
    for one, two in zip(tape.calls, doubled.calls, strict=True):
        args, kwargs = mapped(_for_any_batch, (one.args, one.kwargs), (two.args, two.kwargs))
        calls.append(replace(one, args=args, kwargs=kwargs))
    return replace(tape, calls=calls)
