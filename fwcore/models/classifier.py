"""A caller's model, made ready for attack."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fwcore.data.inputs import check_batch
from fwcore.data.intake import intake_of
from fwcore.devices import DeviceLike, keep_freed_memory, resolve_device
from fwcore.errors import InputError
from fwcore.models.defences import defences_in
from fwcore.models.outputs import SoftmaxWatch, checked_scores, gives_probabilities, scores_in
from fwcore.models.passes import Pass, during
from fwcore.models.tuning import tuned
from fwcore.models.tuning.replay import REPLAY_ERRORS, Replay
from fwcore.models.tuning.tape import draws_at_random
from fwcore.models.user_code import described

VERDICT_DRAWS = 15
_FIRST_DRAW = Pass((0,))
# An attack's draws have three numbers, so it never sees the coins that judge it.
_VERDICT_PASSES = [Pass((0, 0, 0, draw + 1)) for draw in range(VERDICT_DRAWS)]
_CPU_ACTIVATION_BYTES = 700 << 20
_CPU_LARGEST_TENSOR = 16 << 20, 28 << 20  # from where it starts to fall out of the cache, to where that costs most
_CPU_MEAN_TENSOR = 6 << 20  # below this the fixed cost of each call shows
_GPU_ACTIVATION_BYTES = 4 << 30
_LARGEST_BATCH = 1024


class _CoinWatch(TorchFunctionMode):
    """A model that is only sometimes random may give a few passes the same answer."""

    tossed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.tossed |= draws_at_random(func)
        return func(*args, **(kwargs or {}))


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for this; the CPU and MPS allocators say it in words.
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )


def _best_batch(sizes: list[int], device: torch.device) -> int:
    """`sizes` are the bytes of one image's activations."""
    if device.type != "cpu":
        return _GPU_ACTIVATION_BYTES // sum(sizes)
    least, most = (limit // max(sizes) for limit in _CPU_LARGEST_TENSOR)
    return min(max(least, _CPU_MEAN_TENSOR * len(sizes) // sum(sizes)), most, _CPU_ACTIVATION_BYTES // sum(sizes))


def _input_gradient(total: Tensor, images: Tensor) -> Tensor | None:
    """None where the model passes no gradient at all."""
    if not total.requires_grad:
        return None
    try:
        return torch.autograd.grad(total, images, retain_graph=True, allow_unused=True)[0]
    except RuntimeError as error:
        if _is_out_of_memory(error):
            raise
        raise InputError(
            f"The model's backward pass failed ({described(error)}); it must work with torch.autograd.grad."
        ) from error


def finite_gradient(total: Tensor, images: Tensor) -> Tensor:
    """Zero where the model passes no gradient at all."""
    gradient = _input_gradient(total, images)
    return torch.zeros_like(images) if gradient is None else gradient.nan_to_num(0.0, 1e18, -1e18)


class Classifier:
    """Two views of one model: a tuned copy that steers the search, and the original that judges it.

    It learns only what holds for every run, such as a batch size that fits, so threads may share it.
    """

    def __init__(self, model: nn.Module, sample: Tensor, device: DeviceLike = None, tune: bool = True) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        self.device = resolve_device(device)
        keep_freed_memory()
        self.shape = sample.shape[1:]
        sample = sample[:1].detach().to(self.device, torch.float32, copy=True)
        self.original = model if self._usable_as_it_is(model) else self._eval_copy(model)
        self.intake = intake_of(model)
        self.defences = defences_in(model)
        self._is_tuned = tune
        with self._autocast(False):
            self._tuned = tuned(self.original, sample) if tune else self.original
        if isinstance(self._tuned, Replay):
            output, sizes, self.random = self._tuned.tape.scores, self._tuned.tape.sizes, False
        else:
            with self._autocast(False), _CoinWatch() as watch:
                (output, sizes), *others = [self._probe(sample, Pass((draw,))) for draw in range(3)]
            self.random = watch.tossed or any(not torch.allclose(output, other) for other, _ in others)
        self.classes, self.gives_probabilities = output.shape[1], gives_probabilities(output)
        self.batch_size = max(2, min(_LARGEST_BATCH, _best_batch(sizes, self.device)))

    def _autocast(self, enabled: bool) -> torch.autocast:
        """Whatever the caller has switched on, the precision is ours to choose."""
        return torch.autocast(self.device.type, torch.bfloat16 if enabled else None, enabled)

    def _usable_as_it_is(self, model: nn.Module) -> bool:
        modules = list(model.modules())
        # One walk over the modules: .parameters() and .buffers() would each make another.
        tensors = (tensor for module in modules for tensor in (*module._parameters.values(), *module._buffers.values()))
        return not any(getattr(module, "training", False) for module in modules) and all(
            tensor.device == self.device and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
            for tensor in tensors
            if tensor is not None
        )

    def _eval_copy(self, model: nn.Module) -> nn.Module:
        """It shares the weights' memory and never writes to it."""
        shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.parameters()}
        try:
            return copy.deepcopy(model, shared).eval().to(self.device, torch.float32)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"This model cannot be copied; put it in eval mode, in float32, on {self.device} before the attack."
            ) from error

    @torch.enable_grad()
    def _probe(self, sample: Tensor, forward_pass: Pass) -> tuple[Tensor, list[int]]:
        """The output for the sample, and the bytes of each tensor that its gradient would need."""
        saved = {0: sample.nbytes}

        def note(tensor: Tensor) -> Tensor:
            if not (tensor if tensor._base is None else tensor._base).is_leaf:  # weights are saved whatever the batch
                saved[tensor.data_ptr()] = tensor.nbytes
            return tensor.detach()

        try:
            with during(forward_pass), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                output = scores_in(self.original(sample.detach().requires_grad_().clone())).detach()
        except InputError:
            raise
        except Exception as error:
            size = "×".join(map(str, self.shape))
            raise InputError(
                f"The model cannot read {size} images ({described(error)}); check its input size."
            ) from error
        return checked_scores(output), list(saved.values())

    def logits(self, images: Tensor, forward_pass: Pass = _FIRST_DRAW, coarse: bool = False) -> Tensor:
        """Differentiable logits from the tuned path; `coarse` ones are mostly computed in bfloat16."""
        if self._tuned is not self.original:
            try:
                return self._logits_of(self._tuned, images, replace(forward_pass, coarse=coarse))
            except REPLAY_ERRORS as error:
                if _is_out_of_memory(error):
                    raise
                # The recording did not hold for this batch. A fault of the model itself is raised again below.
                self._tuned, self.has_coarse_path = self.original, False
                return self.logits(images, forward_pass)
        # Training attacks a model whose weights keep changing, which no recording can follow.
        return self._logits_of(self.original, images, forward_pass, autocast=coarse and not self._is_tuned)

    def passes_gradients(self, image: Tensor) -> bool:
        with torch.enable_grad():
            image = image.detach().to(self.device).requires_grad_()
            return _input_gradient(self.logits(image)[:, 0].sum(), image) is not None

    @cached_property
    def has_coarse_path(self) -> bool:
        replays = (module for module in self._tuned.modules() if isinstance(module, Replay))
        return not self.random and any(replay.has_coarse_path for replay in replays)

    @torch.no_grad()
    def judge(self, images: Tensor) -> Tensor:
        """Logits from the caller's own model. A random model's probabilities are averaged over draws."""

        def judged(rows: slice) -> tuple[Tensor]:
            if not self.random:
                return (self._logits_of(self.original, images[rows], _FIRST_DRAW),)
            draws = torch.stack([self._logits_of(self.original, images[rows], draw) for draw in _VERDICT_PASSES])
            return (draws.log_softmax(2).logsumexp(0).log_softmax(1),)

        return self.in_batches(judged, len(images))[0]

    def _logits_of(self, model: nn.Module, images: Tensor, forward_pass: Pass, autocast: bool = False) -> Tensor:
        images = images.clone()  # some models normalise their input in place
        if not self.gives_probabilities:
            with during(forward_pass), self._autocast(autocast):
                return scores_in(model(images)).float()
        with during(forward_pass), self._autocast(autocast), SoftmaxWatch() as watch:
            probabilities = scores_in(model(images))
        logits: Tensor = watch.logits_behind(probabilities)
        return logits

    def in_batches(self, function: Callable[[slice], tuple[Tensor, ...]], count: int) -> tuple[Tensor, ...]:
        """Join `function`'s outputs over `count` rows. Running out of memory halves the batch."""
        outputs = []
        done = 0
        while done < count:
            # Even batches: a short last one would run at a fraction of the speed.
            batches_left = -((done - count) // self.batch_size)
            size = -((done - count) // batches_left)
            try:
                outputs.append(function(slice(done, done + size)))
                done += size
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise InputError(f"Even one image does not fit in the memory of {self.device}.") from error
                self.batch_size = size // 2
        return outputs[0] if len(outputs) == 1 else tuple(torch.cat(parts) for parts in zip(*outputs, strict=True))


def prepare(model: nn.Module | Classifier, images: Tensor, device: DeviceLike = None) -> Classifier:
    """Tune `model` once for images shaped like `images`; pass the result wherever a model is expected."""
    check_batch(images)
    if not isinstance(model, Classifier):
        with torch.inference_mode(False):
            return Classifier(model, images, device)
    if images.shape[1:] != model.shape or (device is not None and resolve_device(device) != model.device):
        raise InputError(
            f"This model was prepared for {tuple(model.shape)} images on {model.device}; prepare it again."
        )
    return model
