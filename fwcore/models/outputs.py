"""Finding the logits in whatever a model returns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fwcore.errors import InputError


def scores_in(output: Any) -> Tensor:
    """From a tensor, the first item of a tuple, or the `logits` of an object or a dict."""
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor):
        raise InputError("The model must return its logits: alone, first in a tuple, or under the name logits.")
    return output[None] if output.ndim == 1 else output  # one image, through a model that ends in .squeeze()


def checked_scores(scores: Tensor) -> Tensor:
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise InputError(
            f"The model must return logits shaped [images, classes], for two classes or more, not {list(scores.shape)}."
        )
    if scores.isnan().any():
        raise InputError("The model returns NaN on a clean image; check its weights and normalisation.")
    return scores


def tamed(logits: Tensor) -> Tensor:
    """A class that is masked with a huge negative logit must not set the scale."""
    top = logits.amax(1, keepdim=True)
    return logits.clamp_min(top - 20 * (top - logits.median(1, keepdim=True).values))


def spread(logits: Tensor) -> Tensor:
    lowest, highest = tamed(logits).aminmax(dim=1)
    return highest - lowest


def agree(logits: Tensor, expected: Tensor, share: float) -> bool:
    """To within a share of their spread, or float32's rounding."""
    tolerance = share * spread(expected)[:, None] + 1e-5 * expected.abs()
    return logits.shape == expected.shape and bool(
        ((logits == expected) | ((logits - expected).abs() <= tolerance)).all()
    )


def gives_probabilities(output: Tensor) -> bool:
    return bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-4).all())


class SoftmaxWatch(TorchFunctionMode):
    """Remembers what went into the last softmax, since log(p) is lost once p underflows."""

    _logits: Tensor | None = None
    _probabilities: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("softmax", "special_softmax") and args:
            self._logits, self._probabilities = args[0], output
        return output

    def logits_behind(self, probabilities: Tensor) -> Tensor:
        if self._logits is not None and self._probabilities is probabilities:
            return self._logits.float()
        return probabilities.float().clamp_min(torch.finfo(torch.float32).tiny).log()
