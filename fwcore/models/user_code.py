"""Building a model from the user's own Python. Only a caller of the library or the command line can name one."""

import inspect
import sys
import sysconfig
import traceback
import zlib
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from fwcore.errors import InputError


def split_reference(reference: str) -> tuple[str, str]:
    """The module or file, and the factory's name, which a file may leave out."""
    place, _, factory = reference.rpartition(":")
    return (reference, "") if reference.endswith(".py") else (place, factory)


def build_from(reference: str) -> nn.Module:
    place, name = split_reference(reference)
    try:
        factory = _factory(_imported(place), place, name)
        model = factory if isinstance(factory, nn.Module) else factory()
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{reference} failed with {described(error)}; it must build a model with no arguments."
        ) from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{reference} gives {type(model).__name__}; it must give a torch.nn.Module.")
    return model


def _is_theirs(file: Path) -> bool:
    """Compiled libraries name their sources by relative paths."""
    ours = file.is_relative_to(Path(__file__).parents[1]) or file.is_relative_to(sysconfig.get_path("stdlib"))
    return file.is_absolute() and not ours and {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def place_of(error: BaseException) -> str | None:
    """The last line of the user's own code that the error passed through."""
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_theirs(Path(frame.filename))]
    return f"{Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else None


def described(error: BaseException) -> str:
    """In one line."""
    first_line, place = str(error).partition("\n")[0].rstrip("."), place_of(error)
    return f"{type(error).__name__}: {first_line}" + f", at {place}" * bool(place)


def _imported(place: str) -> ModuleType:
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    # As `python file.py` and `python -m module` would, so that the code finds its neighbours.
    folder = str(path.parent if path else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if path is None:
        try:
            return import_module(place)
        except ModuleNotFoundError as error:
            if f"{place}.".startswith(f"{error.name}."):
                raise InputError(
                    f"There is no module {place}; install it, or run from the folder that holds it."
                ) from error
            raise
    if not path.is_file():
        raise InputError(f"There is no file {place}; check the path.")
    spec = util.spec_from_file_location(f"fwcore_model_{zlib.crc32(bytes(path))}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _factory(module: ModuleType, place: str, name: str) -> Any:
    own = [
        key
        for key, value in vars(module).items()
        if isinstance(value, nn.Module)
        or (getattr(value, "__module__", None) == module.__name__ and (inspect.isfunction(value) or _is_network(value)))
    ]
    name = name or (own[0] if len(own) == 1 else "")
    if not hasattr(module, name):
        raise InputError(
            f"Name the model as {place}:NAME, with NAME from {', '.join(own) or 'a factory that you add'}."
        )
    return getattr(module, name)


def _is_network(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
