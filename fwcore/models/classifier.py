"""A caller's model, made ready for attack."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fwcore.devices import DeviceLike, has_fast_bfloat16, keep_freed_memory, resolve_device
from fwcore.errors import InputError
from fwcore.models.defences import defences_in, gives_probabilities
from fwcore.models.passes import Pass, during
from fwcore.models.tuning import frozen_copy, tuned_copy

VERDICT_DRAWS = 15
_FIRST_DRAW = Pass((0,))
# An attack's draws have three numbers, so it never sees the coins that judge it.
_VERDICT_PASSES = [Pass((0, 0, 0, draw + 1)) for draw in range(VERDICT_DRAWS)]
_CPU_ACTIVATION_BYTES = 140 << 20  # larger batches fall out of the cache and run slower
_GPU_ACTIVATION_BYTES = 4 << 30
_LARGEST_BATCH = 1024


class _SoftmaxWatch(TorchFunctionMode):
    """Remembers what went into the last softmax, since log(p) is lost once p underflows."""

    logits: Tensor | None = None
    probabilities: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("softmax", "special_softmax") and args:
            self.logits, self.probabilities = args[0], output
        return output


def _is_out_of_memory(error: RuntimeError) -> bool:
    # Only CUDA has an exception class for this; the CPU and MPS allocators say it in words.
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )


class Classifier:
    """Two views of one model: a tuned copy that steers the search, and the original that judges it.

    It holds no state of any run, so threads may share it.
    """

    def __init__(self, model: nn.Module, sample: Tensor, device: DeviceLike = None, tune: bool = True) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        self.device = resolve_device(device)
        keep_freed_memory()
        self.shape = sample.shape[1:]
        sample = sample[:1].detach().to(self.device, torch.float32, copy=True)
        self.original = model if self._usable_as_it_is(model) else self._eval_copy(model)
        self.defences = defences_in(model)
        with torch.no_grad():
            output, *others = (self._probe(sample, Pass((draw,))) for draw in range(3))
            self.classes = output.shape[1]
            self.random = any(not torch.allclose(output, other) for other in others)
            self.gives_probabilities = gives_probabilities(output)
            with during(Pass((0,))):
                self._tuned = tuned_copy(self.original, sample, output) if tune else self.original
        self._sample = sample
        self.batch_size = self._choose_batch_size(sample)

    def _usable_as_it_is(self, model: nn.Module) -> bool:
        return not any(getattr(module, "training", False) for module in model.modules()) and all(
            tensor.device == self.device and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
            for tensor in (*model.parameters(), *model.buffers())
        )

    def _eval_copy(self, model: nn.Module) -> nn.Module:
        try:
            return frozen_copy(model, self.device)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"This model cannot be copied; put it in eval mode, in float32, on {self.device} before the attack."
            ) from error

    def _probe(self, sample: Tensor, forward_pass: Pass) -> Tensor:
        try:
            with during(forward_pass):
                output = self.original(sample.clone())
        except (RuntimeError, AssertionError) as error:
            size = "×".join(map(str, self.shape))
            raise InputError(f"The model cannot read {size} images ({str(error).splitlines()[0]}).") from error
        if not isinstance(output, Tensor) or output.ndim != 2 or output.shape[1] < 2:
            raise InputError("The model must return one tensor of logits, [images, classes], with two or more classes.")
        if output.isnan().any():
            raise InputError("The model returns NaN on a clean image; check its weights and normalisation.")
        return output

    def _choose_batch_size(self, sample: Tensor) -> int:
        def saved_bytes(count: int) -> int:
            saved: dict[int, int] = {}

            def note(tensor: Tensor) -> Tensor:
                saved[len(saved) if tensor.is_mkldnn else tensor.data_ptr()] = tensor.numel() * tensor.element_size()
                return tensor.detach()

            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                self.logits(sample.repeat(count, 1, 1, 1).requires_grad_())
            return sum(saved.values())

        # The difference leaves out the weights, which are saved whatever the batch.
        footprint = max(0, saved_bytes(2) - saved_bytes(1)) + sample.nbytes
        budget = _CPU_ACTIVATION_BYTES if self.device.type == "cpu" else _GPU_ACTIVATION_BYTES
        return max(2, min(_LARGEST_BATCH, budget // footprint))

    def logits(self, images: Tensor, forward_pass: Pass = _FIRST_DRAW, coarse: bool = False) -> Tensor:
        """Differentiable logits from the tuned path; `coarse` ones are computed in bfloat16."""
        with torch.autocast(self.device.type, torch.bfloat16) if coarse else nullcontext():
            return self._logits_of(self._tuned, images, forward_pass)

    @cached_property
    def has_coarse_path(self) -> bool:
        """Whether bfloat16 is both faster and faithful. Only measured on CPUs, so only used there."""
        convolutional = any(weight.ndim == 4 for weight in self._tuned.parameters())
        if self.random or self.device.type != "cpu" or not (convolutional and has_fast_bfloat16(self.device)):
            return False
        try:
            with torch.no_grad():
                exact, coarse = self.logits(self._sample), self.logits(self._sample, coarse=True)
        except (RuntimeError, TypeError):
            return False
        return bool((coarse - exact).abs().max() <= 0.02 * (exact.max() - exact.min()))

    @torch.no_grad()
    def judge(self, images: Tensor) -> Tensor:
        """Logits from the caller's own model. A random model's probabilities are averaged over draws."""

        def judged(rows: slice) -> tuple[Tensor]:
            if not self.random:
                return (self._logits_of(self.original, images[rows], _FIRST_DRAW),)
            draws = torch.stack([self._logits_of(self.original, images[rows], draw) for draw in _VERDICT_PASSES])
            return (draws.log_softmax(2).logsumexp(0).log_softmax(1),)

        return self.in_batches(judged, len(images))[0]

    def _logits_of(self, model: nn.Module, images: Tensor, forward_pass: Pass) -> Tensor:
        images = images.clone()  # some models normalise their input in place
        if not self.gives_probabilities:
            with during(forward_pass):
                logits: Tensor = model(images)
            return logits.float()
        with during(forward_pass), _SoftmaxWatch() as watch:
            output: Tensor = model(images)
        before_softmax: Tensor | None = watch.logits
        if before_softmax is not None and watch.probabilities is output:
            return before_softmax.float()
        return output.float().clamp_min(torch.finfo(torch.float32).tiny).log()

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
    if not isinstance(model, Classifier):
        with torch.inference_mode(False):
            return Classifier(model, images, device)
    if images.shape[1:] != model.shape or (device is not None and resolve_device(device) != model.device):
        raise InputError(
            f"This model was prepared for {tuple(model.shape)} images on {model.device}; prepare it again."
        )
    return model
