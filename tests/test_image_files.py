import io

import numpy as np
import pytest
import torch
from PIL import Image

from fwcore import FwcoreError
from fwcore.data.datasets import load_pixels
from fwcore.data.image_files import png, read_picture

COLOUR, GREY = (3, 32, 32), (1, 28, 28)


def saved(picture, file_type="PNG", **options):
    file = io.BytesIO()
    picture.save(file, file_type, **options)
    return file.getvalue()


@pytest.fixture
def ship():
    return load_pixels("cifar10", 2)[0][1]


@pytest.mark.parametrize(("name", "shape"), [("cifar10", COLOUR), ("mnist", GREY)])
def test_our_own_files_come_back_unchanged(name, shape):
    assert all(torch.equal(read_picture(png(image), shape), image) for image in load_pixels(name, 20)[0])


@pytest.mark.parametrize(
    ("file_type", "mode", "tolerance"),
    [
        ("BMP", "RGB", 0),
        ("TIFF", "RGB", 0),
        ("PNG", "RGBA", 0),
        ("TIFF", "CMYK", 0),
        ("JPEG", "RGB", 6),
        ("GIF", "RGB", 4),
    ],
)
def test_other_formats_give_the_same_picture(ship, file_type, mode, tolerance):
    data = saved(Image.open(io.BytesIO(png(ship))).convert(mode), file_type)
    assert (read_picture(data, COLOUR).float() - ship).abs().mean() <= tolerance


def test_a_sideways_photograph_is_turned_upright_and_cropped(ship):
    wide = Image.new("RGB", (480, 320), "red")
    wide.paste(Image.open(io.BytesIO(png(ship))).resize((320, 320), Image.Resampling.NEAREST), (80, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(wide.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    assert (read_picture(data, COLOUR).float() - ship).abs().mean() < 6


def test_a_digit_reads_the_same_in_16_bits_as_dark_ink_and_on_a_clear_background(cnn):
    digit = load_pixels("mnist", 1)[0][0]
    plain = digit[0].numpy()
    assert torch.equal(read_picture(saved(Image.fromarray(plain.astype(np.uint16) * 257)), GREY), digit)
    on_paper = Image.fromarray((200 - 0.6 * plain).astype(np.uint8)).resize((280, 280))
    on_nothing = Image.merge("LA", [Image.new("L", (28, 28)), Image.fromarray(plain)])
    for picture in (on_paper, on_nothing):
        assert cnn(read_picture(saved(picture), GREY)[None] / 255).argmax() == 7


def test_a_digit_with_a_lifted_background_is_not_taken_for_paper():
    for digit in load_pixels("mnist", 20)[0]:
        attacked = torch.where(digit > 0, digit // 4, 76).byte()
        assert torch.equal(read_picture(png(attacked), GREY), attacked)


def test_files_that_are_no_pictures_are_refused(ship):
    for data in (b"", b"hello", png(ship)[:200]):
        with pytest.raises(FwcoreError, match="damaged or is not a picture"):
            read_picture(data, COLOUR)
    with pytest.raises(FwcoreError, match="megapixels"):
        read_picture(saved(Image.new("1", (9_000, 9_000))), COLOUR)
