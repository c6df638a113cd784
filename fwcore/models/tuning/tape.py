"""A forward pass as a flat list of torch calls.

A TorchFunctionMode sees only its own thread. torch.fx would patch every nn.Module in the process,
and torch.export takes seconds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fwcore.models.outputs import scores_in

_SEQUENCES = (tuple, list)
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
    sample: Tensor
    scores: Tensor  # for the sample
    sizes: list[int]  # in bytes, of the tensors that it made

    def repeats(self, other: "Tape") -> bool:
        """Other weights would show in the scores, and another gradient in the calls."""
        return self.scores.equal(other.scores) and self._outline() == other._outline()

    def _outline(self) -> list[Any]:
        return [
            (call.name, [leaf for leaf in (*call.args, *call.kwargs.values()) if isinstance(leaf, int | float)])
            for call in self.calls
        ]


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


class _Recorder(TorchFunctionMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.tensors = [images]  # kept alive, so that no id is used twice
        self.slots = {id(images): Slot(0)}
        self.calls: list[Call] = []
        self.faithful, self.read_sizes = True, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        if self.faithful:
            self._note(func, args, kwargs, output)
        return output

    def _note(self, function: Any, args: Any, kwargs: Any, output: Any) -> None:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        inputs: list[Slot] = []

        def stand_in(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            if id(leaf) in self.slots:
                inputs.append(self.slots[id(leaf)])
                return inputs[-1]
            self.faithful &= leaf.grad_fn is None  # or code that we cannot see has made it
            return leaf.detach() if leaf.requires_grad else leaf

        stand_ins, outputs = (mapped(stand_in, args), mapped(stand_in, kwargs)), tensors_in(output)
        if not outputs and name != "__setitem__":
            # Any other answer, such as .item(), may steer Python in ways that one pass does not show.
            self.faithful &= not inputs or name in _SIZES or name in _OTHER_FACTS
            self.read_sizes |= bool(inputs) and name in _SIZES
        elif not (name.startswith("dropout") and output is args[0]):
            # Autograd is off inside a custom Function, whose own backward pass would be lost.
            self.faithful &= torch.is_grad_enabled()
            slots = [Slot(len(self.tensors) + place) for place in range(len(outputs))]
            self.slots.update(zip(map(id, outputs), slots, strict=True))
            self.tensors += outputs
            self.calls.append(Call(name, function, *stand_ins, inputs, slots))


def _record_batch(model: nn.Module, sample: Tensor, count: int) -> tuple[Tape | None, bool]:
    with torch.enable_grad():
        images = sample.detach().requires_grad_().repeat(count, 1, 1, 1)
        with _Recorder(images) as recorder:
            output = model(images)
        scores = scores_in(output)
    slot = recorder.slots.get(id(scores)) or recorder.slots.get(id(output))
    if slot is None or not recorder.faithful:
        return None, False
    shapes = [tensor.shape for tensor in recorder.tensors]
    sizes = {tensor.data_ptr(): tensor.nbytes for tensor in reversed(recorder.tensors) if tensor.requires_grad}
    return Tape(recorder.calls, shapes, slot, sample, scores.detach(), list(sizes.values())), recorder.read_sizes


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
