"""See, teach and measure white-box adversarial attacks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fwcore.attacks.api import attack as attack
    from fwcore.attacks.eight_bit import round_to_8bit as round_to_8bit
    from fwcore.attacks.method import StepKind as StepKind
    from fwcore.attacks.result import AttackResult as AttackResult
    from fwcore.attacks.search import StopReason as StopReason
    from fwcore.data.datasets import load_dataset as load_dataset
    from fwcore.data.image_files import load_image as load_image
    from fwcore.errors import FwcoreError as FwcoreError
    from fwcore.evaluation.checklist import diagnose as diagnose
    from fwcore.evaluation.pixels import fewest_pixels as fewest_pixels
    from fwcore.evaluation.results import load_sweep as load_sweep
    from fwcore.evaluation.sweep import sweep as sweep
    from fwcore.evaluation.transfer import transfer_matrix as transfer_matrix
    from fwcore.models.classifier import prepare as prepare
    from fwcore.models.defences import Ensemble as Ensemble
    from fwcore.models.defences import defend as defend
    from fwcore.models.own import load_model as load_model

__version__ = "0.2.0"

# Imported on first use: torch takes seconds to load, and `fwcore --help` needs none of it.
_HOMES = {
    "AttackResult": "attacks.result",
    "Ensemble": "models.defences",
    "FwcoreError": "errors",
    "StepKind": "attacks.method",
    "StopReason": "attacks.search",
    "attack": "attacks.api",
    "defend": "models.defences",
    "diagnose": "evaluation.checklist",
    "fewest_pixels": "evaluation.pixels",
    "load_dataset": "data.datasets",
    "load_image": "data.image_files",
    "load_model": "models.own",
    "load_sweep": "evaluation.results",
    "prepare": "models.classifier",
    "round_to_8bit": "attacks.eight_bit",
    "sweep": "evaluation.sweep",
    "transfer_matrix": "evaluation.transfer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fwcore' has no attribute {name!r}")
    return getattr(import_module(f"fwcore.{_HOMES[name]}"), name)
