"""Weights as people save them. Nothing in a checkpoint is ever run."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath, WindowsPath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from fwcore.errors import InputError

State = dict[str, Tensor]
# What training scripts save beside the weights: arguments, paths, and NumPy's numbers under either of its names.
_NUMPY_MAKERS = (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
_HARMLESS: list[Any] = [
    *(argparse.Namespace, TorchVersion, PosixPath, WindowsPath, np.ndarray, np.dtype, *_NUMPY_MAKERS),
    *((maker, f"numpy.core.multiarray.{getattr(maker, '__name__', '')}") for maker in _NUMPY_MAKERS),
    *(type(np.dtype(code)) for code in "?bBhiIlLefd"),
]
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod)\.")  # of DataParallel and torch.compile
_AVERAGED = re.compile(r"(?:^|[\W_])(?:ema|swa|teacher|avg)", re.IGNORECASE)  # copies that are kept beside the model


def read_checkpoint(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no weight file {path}; check the path.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            return load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError, SafetensorError) as error:
        if found := re.search(r"Unsupported global: GLOBAL (\S+)|(TorchScript)", str(error)):
            raise InputError(
                f"{path} holds code or objects ({found[1] or found[2]}), which are not safe to open; "
                "save model.state_dict() alone."
            ) from error
        raise InputError(f"{path} is damaged or is not a checkpoint; copy or save it again.") from error


def _flattened(saved: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor under its whole path, so that nesting and prefixes are one thing."""
    if isinstance(saved, Tensor):
        yield _WRAPPERS.sub("", prefix.removesuffix(".")), saved
    elif isinstance(saved, Mapping | list | tuple):
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(value, f"{prefix}{key}.")


def _best_part(tensors: State, needed: list[str], path: Path) -> State:
    """What lies under the prefix that holds most of the model, such as `state_dict.` or Lightning's `model.`."""
    ends = {*needed[:1], *needed[-1:]}
    prefixes = {key.removesuffix(end) for key in tensors for end in ends if f".{key}".endswith(f".{end}")} or {""}
    ranks = {
        prefix: (sum(prefix + name in tensors for name in needed), not _AVERAGED.search(prefix)) for prefix in prefixes
    }
    best, *rivals = sorted(prefix for prefix in prefixes if ranks[prefix] == max(ranks.values()))
    part = {key.removeprefix(best): value for key, value in tensors.items() if key.startswith(best)}
    for rival in rivals:
        if not all(tensors.get(rival + name, value).equal(value) for name, value in part.items()):
            raise InputError(
                f"{path} holds several sets of weights ({best[:-1]}, {rival[:-1]}); save the one you want."
            )
    beside = (key for key in tensors if not key.startswith(tuple(prefixes)))
    if lost := [key for key in beside if re.search(r"(?i)(norm\w*|\b\d+)\.(mean|std|mu|sigma)$", key)]:
        raise InputError(f"{path} also holds {lost[0]}, which the model lacks; build it with its normalising layer.")
    return part


def load_checkpoint(model: nn.Module, path: Path) -> None:
    own = model.state_dict()
    names = {_WRAPPERS.sub("", key): key for key in own}
    needed = [name for name in names if not name.endswith("num_batches_tracked")]
    state = _best_part(dict(_flattened(read_checkpoint(path))), needed, path)
    misfits = [
        *(f"it lacks {name}" for name in needed if name not in state),
        *(f"it has {name}, which the model lacks" for name in state if name not in names),
        *(
            f"its {name} is {list(value.shape)}, not {list(own[names[name]].shape)}"
            for name, value in state.items()
            if name in needed and not nn.parameter.is_lazy(own[names[name]]) and value.shape != own[names[name]].shape
        ),
    ]
    if misfits:
        more = f", and {len(misfits) - 1} more" * (len(misfits) > 1)
        raise InputError(f"{path} does not fit this model ({misfits[0]}{more}); name its own, and any --classes.")
    model.load_state_dict({names[name]: value for name, value in state.items()}, strict=False)
