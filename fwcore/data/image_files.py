"""Pictures in, PNG out."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener
from torch import Tensor

from fwcore.data.handwriting import is_on_paper, redrawn
from fwcore.data.intake import Intake, intake_of
from fwcore.errors import InputError

register_heif_opener()
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM")
SUFFIXES = frozenset(suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS)
MAX_MEGAPIXELS = 80


def read_picture(file: bytes | Path, intake: Intake, most_megapixels: float = MAX_MEGAPIXELS) -> Tensor:
    """Bytes shaped [channels, height, width], as the model is to see them. The content decides the format."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd metadata, and about a size that we refuse anyway
            opened = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS)
        with opened:
            if opened.width * opened.height > most_megapixels * 1e6:
                raise Image.DecompressionBombError
            if intake.shape:
                opened.draft(None, (max(960, 4 * max(intake.shape)),) * 2)
            ImageOps.exif_transpose(opened, in_place=True)
            return framed(opened, intake)
    except Image.DecompressionBombError as error:
        raise InputError(f"The picture has more than {most_megapixels:g} megapixels; make it smaller first.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{error.strerror}; check the path.") from error
        raise InputError(
            "The file is damaged or is not a picture; use PNG, JPEG, WebP, BMP, GIF, TIFF or HEIC."
        ) from error


def framed(picture: Image.Image, intake: Intake) -> Tensor:
    """A picture of the model's own size is not cropped again, so that our exports read back unchanged."""
    grey = Image.getmodebase(picture.mode) == "L"
    channels, height, width = intake.shape or (1 if grey else 3, picture.height, picture.width)
    picture, fits = _opaque(picture).convert("L" if channels == 1 else "RGB"), picture.size == (width, height)
    if intake.digits and is_on_paper(picture, fits):
        picture = ImageOps.autocontrast(ImageOps.invert(picture), cutoff=(50, 0)) if fits else redrawn(picture, width)
    elif not fits:
        picture = picture.resize((width, height), Image.Resampling[intake.resample.upper()], _window(picture, intake))
    return torch.tensor(np.asarray(picture)).view(height, width, channels).permute(2, 0, 1).contiguous()


def _window(picture: Image.Image, intake: Intake) -> Any:
    """The part that a resize and then a centre crop would keep, with torchvision's rounding."""
    assert intake.shape
    wanted = np.array(intake.shape[:0:-1])
    resized, size = np.floor(wanted / intake.crop), np.array(picture.size)
    if not intake.squash:
        resized = np.array([math.floor(side * (resized / size).max() + 1e-6) for side in size])
    corner = np.round((resized - wanted) / 2)
    return (*(corner * size / resized), *((corner + wanted) * size / resized))


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode[0] in "IF":  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = (
            65535
            if ";16" in picture.mode or values.max() > 255
            else 1
            if picture.mode == "F" and values.max() <= 1
            else 255
        )
        return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture


def to_bytes(image: Tensor) -> Tensor:
    return (image.cpu().clamp(0, 1) * 255).round().to(torch.uint8)


def png(pixels: Tensor) -> bytes:
    """Encode bytes shaped [channels, height, width], losslessly."""
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(file, "PNG")
    return file.getvalue()


def load_image(path: str | Path, model: Any = None) -> Tensor:
    """One picture as a batch of one, framed for `model` if that came from `load_model`."""
    try:
        return read_picture(Path(path), intake_of(model))[None] / 255
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
