import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from fwcore import FwcoreError
from fwcore.data.datasets import DATASETS, load_pixels
from fwcore.data.image_files import png, read_picture

COLOUR, GREY = DATASETS["cifar10"].intake, DATASETS["mnist"].intake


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
        ("JPEG", "CMYK", 6),
        ("HEIF", "RGB", 8),
        ("WEBP", "RGB", 6),
        ("PNG", "P", 18),
        ("GIF", "RGB", 4),
    ],
)
def test_other_formats_give_the_same_picture(ship, file_type, mode, tolerance):
    data = saved(Image.open(io.BytesIO(png(ship))).convert(mode), file_type)
    assert (read_picture(data, COLOUR).float() - ship).abs().mean() <= tolerance


@pytest.mark.parametrize("file_type", ["JPEG", "HEIF", "TIFF", "WEBP", "PNG"])
def test_a_sideways_photograph_is_turned_upright_and_cropped(ship, file_type):
    wide = Image.new("RGB", (480, 320), "red")
    wide.paste(Image.open(io.BytesIO(png(ship))).resize((320, 320), Image.Resampling.NEAREST), (80, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(wide.transpose(Image.Transpose.ROTATE_90), file_type, exif=exif.tobytes())
    assert (read_picture(data, COLOUR).float() - ship).abs().mean() < 6


def test_a_digit_reads_the_same_in_16_bits_as_dark_ink_and_on_a_clear_background(cnn):
    digit = load_pixels("mnist", 1)[0][0]
    plain = digit[0].numpy()
    assert torch.equal(read_picture(saved(Image.fromarray(plain.astype(np.uint16) * 257)), GREY), digit)
    on_paper = Image.fromarray((200 - 0.6 * plain).astype(np.uint8)).resize((280, 280))
    on_nothing = Image.merge("LA", [Image.new("L", (28, 28)), Image.fromarray(plain)])
    for picture in (on_paper, on_nothing):
        assert cnn(read_picture(saved(picture), GREY)[None] / 255).argmax() == 7


def test_thin_pen_strokes_off_centre_on_shaded_paper_are_read(cnn):
    strokes = {
        7: [(0, 0), (60, 0), (20, 100)],
        1: [(32, 0), (28, 100)],
        4: [(45, 100), (48, 0), (0, 65), (65, 65)],
        2: [(0, 20), (15, 2), (42, 0), (55, 22), (40, 55), (0, 100), (65, 98)],
    }
    shade = np.linspace(120, 235, 2000) + np.random.default_rng(0).normal(0, 4, (1500, 2000))
    for digit, points in strokes.items():
        page = Image.fromarray(shade.clip(0, 255).astype(np.uint8))
        ImageDraw.Draw(page).line([(1400 + 5 * x, 200 + 5 * y) for x, y in points], 40, 9, "curve")
        ImageDraw.Draw(page).rectangle((0, 0, 80 * (digit % 2), 1500), 50)  # the desk
        ImageDraw.Draw(page).ellipse((100, 1300, 108, 1308), 30)
        assert cnn(read_picture(saved(page, "JPEG"), GREY)[None] / 255).argmax() == digit


def test_enlarged_test_digits_read_the_same_on_paper_and_on_black(cnn):
    pixels, labels = load_pixels("mnist", 40)
    for paper, ink in ((255, 0), (0, 255)):
        drawn = (Image.fromarray((paper + (ink - paper) * (digit[0] / 255)).byte().numpy()) for digit in pixels)
        images = torch.stack([read_picture(saved(picture.resize((200, 200))), GREY) for picture in drawn]) / 255
        assert (cnn(images).argmax(1) == labels).sum() >= 39


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 2), (33, 32)])
def test_any_shape_is_framed(size):
    assert read_picture(saved(Image.new("RGB", size, (9, 99, 199))), COLOUR).flatten(1).unique(dim=1).tolist() == [
        [9],
        [99],
        [199],
    ]
    assert read_picture(saved(Image.new("RGB", size)), GREY).unique().tolist() == [0]


@pytest.mark.parametrize("file_type", ["PNG", "JPEG", "HEIF", "WEBP", "GIF", "TIFF", "BMP"])
def test_a_truncated_file_is_refused(ship, file_type):
    data = saved(Image.open(io.BytesIO(png(ship))), file_type)
    for share in (0.05, 0.5, 0.9):
        with pytest.raises(FwcoreError, match="damaged"):
            read_picture(data[: int(share * len(data))], COLOUR)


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
