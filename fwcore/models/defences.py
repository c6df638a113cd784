"""Input transformations that look like defences, and ensembles. Each wraps any model."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from fwcore.data.intake import intake_of
from fwcore.errors import InputError
from fwcore.models.outputs import gives_probabilities, scores_in
from fwcore.models.passes import coins, uses_bpda


class Defence(nn.Module):
    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def extra_repr(self) -> str:
        return f"{self.strength:g}"


class Shattering(Defence):
    """A step whose gradient is zero. BPDA gives it the gradient of a smooth likeness."""

    def forward(self, images: Tensor) -> Tensor:
        transformed = self.transform(images.detach().clamp(0, 1))
        return transformed + self.likeness(images - images.detach()) if uses_bpda() else transformed

    def likeness(self, change: Tensor) -> Tensor:
        """Linear, so that it leaves the forward pass alone."""
        return change

    def transform(self, images: Tensor) -> Tensor:
        raise NotImplementedError


class BitDepth(Shattering):
    def transform(self, images: Tensor) -> Tensor:
        top = (1 << int(self.strength)) - 1
        return (images * top).round().div(top)


class Jpeg(Shattering):
    def likeness(self, change: Tensor) -> Tensor:
        """JPEG drops fine detail and halves the colour resolution. The identity would waste budget on both."""
        channels = change.shape[1]
        if channels == 3:
            brightness = (change * change.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
            colour = F.avg_pool2d(change - brightness, 2, ceil_mode=True)
            change = brightness + F.interpolate(colour, change.shape[2:], mode="bilinear")
        blur = change.new_tensor([1, 6, 1]) / 8
        return F.conv2d(change, blur.outer(blur).expand(channels, 1, 3, 3), padding=1, groups=channels)

    def transform(self, images: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise InputError(f"JPEG needs one or three channels, not {images.shape[1]}.")
        pixels = (images * 255).round().to("cpu", torch.uint8).permute(0, 2, 3, 1).contiguous()
        for image in pixels.squeeze(3).numpy():
            file = io.BytesIO()
            Image.fromarray(image).save(file, "JPEG", quality=int(self.strength))
            image[:] = np.asarray(Image.open(file, formats=["JPEG"]))
        return pixels.permute(0, 3, 1, 2).to(images) / 255


class GaussianNoise(Defence):
    def forward(self, images: Tensor) -> Tensor:
        noise = np.stack([coin.standard_normal(images.shape[1:], np.float32) for coin in coins(images)])
        return (images + self.strength * torch.from_numpy(noise).to(images)).clamp(0, 1)


class ResizeAndPad(Defence):
    """Shrinks each image by up to `strength`, and puts it at a random place on black."""

    def forward(self, images: Tensor) -> Tensor:
        draws = torch.from_numpy(np.stack([coin.random(3) for coin in coins(images)])).to(images)
        scale = 1 - self.strength * draws[:, :1]
        shift = (2 * draws[:, 1:] - 1) * (1 - scale)
        stretch = torch.cat([torch.eye(2).to(images).expand(len(images), 2, 2), shift[..., None]], 2) / scale[..., None]
        return F.grid_sample(images, F.affine_grid(stretch, list(images.shape), False), align_corners=False)


@dataclass(frozen=True)
class DefenceKind:
    build: type[Defence]
    title: str  # with {} for the strength
    default: float
    lowest: float
    highest: float
    whole: bool = False


DEFENCES = {
    "bits": DefenceKind(BitDepth, "{:g}-bit colour", 4, 1, 8, whole=True),
    "jpeg": DefenceKind(Jpeg, "JPEG at quality {:g}", 75, 1, 100, whole=True),
    "noise": DefenceKind(GaussianNoise, "Random noise, σ {:g}", 0.02, 0, 1),
    "resize": DefenceKind(ResizeAndPad, "Random resize and pad, {:.0%}", 0.15, 0, 0.9),
}


def parse_defence(text: str) -> tuple[str, float]:
    """The kind and strength in "jpeg" or "jpeg:50"."""
    name, colon, number = text.partition(":")
    if name not in DEFENCES:
        raise InputError(f"Unknown defence {name!r}; choose from {', '.join(DEFENCES)}.")
    kind = DEFENCES[name]
    try:
        strength = float(number) if colon else kind.default
    except ValueError:
        strength = float("nan")
    if not kind.lowest <= strength <= kind.highest or (kind.whole and strength % 1):
        wanted = "a whole number" if kind.whole else "a number"
        raise InputError(f"{name} takes {wanted} from {kind.lowest:g} to {kind.highest:g}, not {number!r}.")
    return name, strength


def spelled_out(text: str) -> str:
    """With its strength, so that equal defences have equal names."""
    return "{}:{:g}".format(*parse_defence(text))


def is_random(text: str) -> bool:
    return not issubclass(DEFENCES[parse_defence(text)[0]].build, Shattering)


def defence_title(text: str) -> str:
    name, strength = parse_defence(text)
    return DEFENCES[name].title.format(strength)


class Defended(nn.Module):
    def __init__(self, model: nn.Module, defences: Sequence[nn.Module]) -> None:
        super().__init__()
        self.defences = nn.Sequential(*defences).eval()
        self.model, self.intake = model, intake_of(model)
        self.training = False  # not .eval(), which would change the caller's model

    def forward(self, images: Tensor) -> Tensor:
        return scores_in(self.model(self.defences(images)))


def defend(model: nn.Module, *defences: str) -> Defended:
    """`model` behind defences such as "jpeg:75" and "bits:4", which the image meets in that order."""
    return Defended(model, [DEFENCES[name].build(strength) for name, strength in map(parse_defence, defences)])


def defences_in(model: nn.Module) -> tuple[str, ...]:
    names = {kind.build: name for name, kind in DEFENCES.items()}
    found = (module for module in model.modules() if isinstance(module, Defence))
    return tuple(f"{names[type(defence)]}:{defence.strength:g}" for defence in found if type(defence) in names)


class Ensemble(nn.Module):
    """The weighted mean of the members' log-probabilities: minus its entry for the label is Σ wₘ·lossₘ."""

    def __init__(self, models: Sequence[nn.Module], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        weights = [1.0] * len(models) if weights is None else list(weights)
        if not models or len(weights) != len(models) or not all(0 < weight < float("inf") for weight in weights):
            raise InputError("An ensemble needs at least one model, and one positive weight for each.")
        self.members = nn.ModuleList(models)
        self.intake = intake_of(self.members[0])
        self.weights = [weight / sum(weights) for weight in weights]
        self.training = self.members.training = False

    def extra_repr(self) -> str:
        return f"weights={self.weights}"

    def forward(self, images: Tensor) -> Tensor:
        outputs = (scores_in(member(images.clone())) for member in self.members)
        logs = (out.clamp_min(1e-37).log() if gives_probabilities(out) else out.log_softmax(1) for out in outputs)
        return torch.stack([weight * log for weight, log in zip(self.weights, logs, strict=True)]).sum(0)
