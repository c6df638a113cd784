"""timm's and torchvision's models by name, each with the preprocessing that it was trained with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from fwcore.data.downloads import RemoteFile
from fwcore.data.intake import Intake
from fwcore.errors import InputError
from fwcore.models.checkpoints import load_checkpoint

IMAGENET = "imagenet-1k"


@dataclass(frozen=True)
class Blueprint:
    create: Callable[[Path | None, int | None], nn.Module]  # from the download, or blank with so many classes
    intake: Intake
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    download: RemoteFile | None = None

    def built(self, download: RemoteFile | None, classes: int | None = None) -> nn.Module:
        if download is None:
            return self.create(None, classes)
        with download.opened() as path:
            return self.create(path, None)


def _unknown(zoo: str, name: str, known: Sequence[str]) -> InputError:
    close = get_close_matches(name, known, 3)
    return InputError(
        f"{zoo} has no model {name!r}; {f'try {zoo}:{close[0]}' if close else 'check its list of models'}."
    )


def timm_weights(name: str) -> RemoteFile:
    return RemoteFile(
        f"checkpoints/{name}.safetensors", f"https://huggingface.co/timm/{name}/resolve/main/model.safetensors"
    )


def timm_blueprint(name: str) -> Blueprint:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        raise _unknown("timm", name, timm.list_pretrained())
    full_name = ".".join(filter(None, (config.architecture, config.tag)))
    download = timm_weights(full_name) if config.hf_hub_id else None
    if config.hf_hub_id and (config.hf_hub_filename or config.hf_hub_id != f"timm/{full_name}"):
        file = config.hf_hub_filename or "model.safetensors"
        download = RemoteFile(
            f"checkpoints/{full_name}-{file}", f"https://huggingface.co/{config.hf_hub_id}/resolve/main/{file}"
        )
    elif config.url and not config.hf_hub_id:
        download = RemoteFile(f"checkpoints/{config.url.rpartition('/')[2]}", config.url)

    def create(file: Path | None, classes: int | None) -> Any:
        source = {"file": str(file), "custom_load": config.custom_load and not config.hf_hub_id} if file else None
        return timm.create_model(name, pretrained=bool(file), pretrained_cfg_overlay=source, num_classes=classes)

    names = timm.data.infer_imagenet_subset({"num_classes": config.num_classes}) or ()
    intake = Intake(config.input_size, names, config.crop_pct, config.crop_mode == "squash", config.interpolation)
    return Blueprint(create, intake, config.mean, config.std, download)


def torchvision_blueprint(name: str) -> Blueprint:
    """`resnet50`, or `resnet50.IMAGENET1K_V1` for other weights than the default."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    if architecture not in (known := models.list_models(models)):
        raise _unknown("torchvision", architecture, known)
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{architecture} has no weights {tag!r}; choose from {', '.join(choices)}.")
    steps, file = weights.transforms(), weights.url.rpartition("/")[2]
    side = steps.crop_size[0]
    # What torchvision's builders would set, had they fetched the weights themselves.
    options: dict[str, Any] = {"image_size": side} if architecture.startswith("vit_") else {}
    if architecture in ("googlenet", "inception_v3"):
        options = {"transform_input": True, "init_weights": False}

    def create(file: Path | None, classes: int | None) -> nn.Module:
        network: nn.Module = models.get_model(architecture, num_classes=classes or 1000, **options)
        if file:
            load_checkpoint(network, file)
        return network

    intake = Intake((3, side, side), IMAGENET, side / steps.resize_size[0], resample=steps.interpolation.value)
    return Blueprint(create, intake, steps.mean, steps.std, RemoteFile(f"checkpoints/{file}", weights.url))


ZOOS = {"timm": timm_blueprint, "torchvision": torchvision_blueprint}
