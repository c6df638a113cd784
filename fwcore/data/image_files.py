"""Pictures in, PNG out."""

import io

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fwcore.errors import InputError

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
MAX_MEGAPIXELS = 80
_TOO_LARGE = f"The picture has more than {MAX_MEGAPIXELS} megapixels; make it smaller first."


def read_picture(data: bytes, shape: tuple[int, int, int]) -> Tensor:
    """Bytes shaped [channels, height, width]: upright, cropped to the centre and resized.

    One-channel models know bright digits on black, so dark ink on paper is inverted for them.
    """
    channels, height, width = shape
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
        if picture.width * picture.height > MAX_MEGAPIXELS * 1e6:
            raise Image.DecompressionBombError
        picture.draft(None, (8 * width, 8 * height))
        picture = _opaque(ImageOps.exif_transpose(picture)).convert("L" if channels == 1 else "RGB")
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError("The file is damaged or is not a picture; use PNG, JPEG, WebP, BMP, GIF or TIFF.") from error
    # A file of the right size may be our own, with a background that an attack has lifted.
    darkest_paper = 128 if picture.size == (width, height) else 0
    if picture.size != (width, height):
        picture = ImageOps.fit(picture, (width, height), Image.Resampling.LANCZOS)
    if channels == 1 and np.median(grey := np.asarray(picture)) > max(grey.mean(), darkest_paper):
        picture = ImageOps.autocontrast(ImageOps.invert(picture), cutoff=(50, 0))
    return torch.tensor(np.asarray(picture)).view(height, width, channels).permute(2, 0, 1).contiguous()


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):  # Pillow would clip these at 255
        return Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8))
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
