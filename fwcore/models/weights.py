"""Our weight files: safetensors, with the recipe and the measured accuracy in the header."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from fwcore.errors import InputError
from fwcore.paths import written_whole

FORMAT_VERSION = 1


def compact(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Halve the file: matrices and kernels go to float16; batch-norm statistics need float32's range."""
    return {
        key: (value.half() if value.ndim > 1 and value.is_floating_point() else value.clone()).contiguous().cpu()
        for key, value in state.items()
    }


def write_weights(path: Path, state: dict[str, Tensor], card: dict[str, Any]) -> None:
    with written_whole(path) as scratch:
        scratch.write_bytes(save(state, {"fwcore": json.dumps({"format_version": FORMAT_VERSION, **card})}))


def read_card(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            card: dict[str, Any] = json.loads((file.metadata() or {})["fwcore"])
    except (SafetensorError, OSError, KeyError) as error:
        raise InputError(f"{path} is missing or is not a weight file from fwcore train.") from error
    if card["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer fwcore; upgrade to open it.")
    return card


def read_weights(path: Path) -> dict[str, Tensor]:
    read_card(path)
    return load_file(path)
