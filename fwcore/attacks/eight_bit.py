"""Whether a flip is still there once the image is saved."""

from dataclasses import dataclass

from torch import Tensor, nn

from fwcore.attacks.result import AttackResult
from fwcore.attacks.settings import MAX_EPS, Settings
from fwcore.geometry.norms import sizes
from fwcore.geometry.rounding import round_within_budget
from fwcore.models.classifier import Classifier, prepare

# A smallest flip sits on the boundary, where rounding decides by chance; a slightly longer one is safe.
_STRETCHES = (1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 30)


@dataclass(frozen=True)
class EightBit:
    pixels: Tensor  # uint8, within eps of the original's bytes
    prediction: Tensor
    success: Tensor
    stretch: Tensor  # by how much a minimum-norm perturbation was lengthened to survive; otherwise 1


def rounded(original: Tensor, perturbed: Tensor, settings: Settings) -> Tensor:
    if settings.norm == "l0" or settings.eps is None:  # rounding changes no further values
        return round_within_budget(original, perturbed, float("inf"), MAX_EPS)
    return round_within_budget(original, perturbed, float(settings.norm.removeprefix("l")), settings.eps)


def round_to_8bit(model: nn.Module | Classifier, result: AttackResult) -> EightBit:
    """The adversarial images as a PNG would hold them, judged again by the model."""
    classifier, settings = prepare(model, result.original), result.settings

    def saved(rows: Tensor | slice, stretch: float) -> EightBit:
        original = result.original[rows]
        pixels = rounded(original, original.lerp(result.adversarial[rows], stretch), settings).to(original.device)
        prediction = classifier.judge((pixels / 255).to(classifier.device)).argmax(1).to(original.device)
        met = result.is_met(prediction, rows)
        return EightBit(pixels, prediction, result.success[rows] & met, original.new_full(met.shape, stretch))

    best = saved(slice(None), 1.0)
    for stretch in _STRETCHES if settings.minimises_norm else ():
        lost = result.success & ~best.success
        if settings.eps is not None:
            lost &= sizes(stretch * result.delta.flatten(1), settings.norm) <= settings.eps
        if len(rows := lost.nonzero()[:, 0]):
            longer = saved(rows, stretch)
            for name, values in vars(longer).items():
                getattr(best, name)[rows[longer.success]] = values[longer.success]
    return best
