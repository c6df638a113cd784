"""Whether a flip is still there once the image is saved."""

from dataclasses import dataclass

from torch import Tensor, nn

from fwcore.attacks.result import AttackResult
from fwcore.attacks.settings import Settings
from fwcore.geometry import FEASIBLE_SETS
from fwcore.geometry.rounding import round_within_budget
from fwcore.models.classifier import Classifier, prepare


@dataclass(frozen=True)
class EightBit:
    pixels: Tensor  # uint8, within eps of the original's bytes
    prediction: Tensor
    success: Tensor


def rounded(original: Tensor, perturbed: Tensor, settings: Settings) -> Tensor:
    return round_within_budget(original, perturbed, FEASIBLE_SETS[settings.norm].order, settings.eps)


def round_to_8bit(model: nn.Module | Classifier, result: AttackResult) -> EightBit:
    """The adversarial images as a PNG would hold them, judged again by the model."""
    classifier = prepare(model, result.original)
    pixels = rounded(result.original, result.adversarial, result.settings)
    prediction = classifier.judge((pixels / 255).to(classifier.device)).argmax(1).to(result.success.device)
    met = prediction != result.labels if result.target is None else prediction == result.target
    return EightBit(pixels, prediction, result.success & met)
