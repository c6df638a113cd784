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

from fwcore.errors import InputError

State = dict[str, Tensor]
# What training scripts save beside the weights: arguments, paths, and NumPy's numbers under either of its names.
_NUMPY_MAKERS = (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
_HARMLESS: list[Any] = [
    *(argparse.Namespace, PosixPath, WindowsPath, np.ndarray, np.dtype, *_NUMPY_MAKERS),
    *((maker, f"numpy.core.multiarray.{getattr(maker, '__name__', '')}") for maker in _NUMPY_MAKERS),
    *(type(np.dtype(code)) for code in "?bBhiIlLefd"),
]
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod)\.")  # of DataParallel and torch.compile
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")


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


def _states_in(saved: Any) -> Iterator[State]:
    """Every dict of tensors, the usual places first."""
    if isinstance(saved, Mapping):
        if state := {_WRAPPERS.sub("", str(key)): value for key, value in saved.items() if isinstance(value, Tensor)}:
            yield state
        for key in sorted(saved, key=lambda key: key not in _USUAL_KEYS):
            yield from _states_in(saved[key])


def _parts(state: State, first_key: str) -> Iterator[State]:
    """The state, and what lies under each prefix, such as Lightning's `model.`."""
    prefixes = (key.removesuffix(first_key) for key in state if key.endswith(f".{first_key}"))
    for prefix in ("", *sorted(prefixes, key=len)):
        yield {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def load_checkpoint(model: nn.Module, path: Path) -> None:
    own = model.state_dict()
    names = {_WRAPPERS.sub("", key): key for key in own}
    needed = {name for name in names if not name.endswith("num_batches_tracked")}
    parts = [part for state in _states_in(read_checkpoint(path)) for part in _parts(state, next(iter(names), ""))]
    state = max(parts, key=lambda part: len(needed & part.keys()), default={})
    misfits = [
        *(f"it lacks {name}" for name in names if name in needed and name not in state),
        *(f"it has {name}, which the model lacks" for name in state if name not in names),
        *(
            f"its {name} is {list(value.shape)}, not {list(own[names[name]].shape)}"
            for name, value in state.items()
            if name in needed and not nn.parameter.is_lazy(own[names[name]]) and value.shape != own[names[name]].shape
        ),
    ]
    if misfits:
        more = f", and {len(misfits) - 1} more" * (len(misfits) > 1)
        raise InputError(f"{path} does not fit this model ({misfits[0]}{more}); name the model that it was saved from.")
    model.load_state_dict({names[name]: value for name, value in state.items()}, strict=False)
