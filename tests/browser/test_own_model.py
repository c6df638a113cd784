import io
import re
import sys
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import fwcore
from benchmarks.harness import serving
from fwcore.data.datasets import load_pixels
from fwcore.data.image_files import png
from fwcore.models.catalogue import PHOTOS
from fwcore.paths import ASSETS

APP = [sys.executable, "-m", "fwcore", "app"]
CLASSES = [f"**{digit}** <i>:smile:" for digit in range(10)]


def test_a_12_megapixel_photograph_is_attacked_on_a_timm_model(imagenet_folder, new_page, tmp_path):
    exif, photo = Image.Exif(), tmp_path / "IMG 0001 (1).HEIC"
    exif[0x0112] = 6
    sideways = Image.open(ASSETS / "images/photos/1-cat.jpg").resize((4000, 3000)).transpose(Image.Transpose.ROTATE_90)
    sideways.save(photo, "HEIF", exif=exif.tobytes(), enc_params={"preset": "ultrafast"}, quality=30)
    with serving([*APP, "--port"], tmp_path, {"FWCORE_DATA": str(imagenet_folder)}) as address:
        page = new_page()
        page.goto(f"{address}/?model=timm:resnet18.a1_in1k&method=auto&norm=linf&steps=5")
        expect(page.locator(".fw-flipped")).to_contain_text("Flipped: espresso")
        coffee = page.get_by_alt_text("Original").get_attribute("src")
        page.locator("input[type=file]").set_input_files(photo)
        expect(page.get_by_alt_text("Original")).not_to_have_attribute("src", coffee)
        expect(page.locator(".fw-flipped")).to_contain_text(re.compile("Flipped: (tabby|tiger cat|Egyptian cat)"))
        shown = page.evaluate(
            "async () => [...await (await fetch(document.querySelector('img[alt=Original]').src)).bytes()]"
        )
        seen = fwcore.load_image(photo, PHOTOS)[0].permute(1, 2, 0) * 255
        assert (np.asarray(Image.open(io.BytesIO(bytes(shown)))) == seen.round().numpy()).all()

        expect(page).to_have_url(re.compile("upload=kept"))
        other = new_page()
        other.goto(page.url)
        expect(other.get_by_text("too large to travel in a link")).to_be_visible()
        expect(other.locator(".fw-flipped")).to_contain_text("Flipped: espresso")


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret_folder")
    (folder / "__mine__.py").write_text("import fwcore\ndef net():\n    return fwcore.load_model('mnist-logreg')\n")
    (folder / "trap.py").write_text("open('ran', 'w')")
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for index, (image, label) in enumerate(zip(*load_pixels("mnist", 30), strict=True)):
        (folder / "set" / str(int(label))).mkdir(parents=True, exist_ok=True)
        (folder / "set" / str(int(label)) / f"{index}.png").write_bytes(png(image))
    flags = ["--model", folder / "__mine__.py", "--data", folder / "set", "--classes", folder / "classes.txt"]
    with serving([*APP, *flags, "--port"], folder, {"FWCORE_DATA": str(folder / "data")}) as address:
        yield address, folder


def test_the_hosts_model_opens_first_and_its_names_stay_text(hosted, page):
    page.goto(hosted[0])
    expect(page.locator(".fw-flipped strong")).to_contain_text(re.compile(r"Flipped: \*\*\d\*\* <i>:smile: →"))
    page.get_by_text("Take it away").click()
    expect(page.get_by_text(re.compile(r"calls adversarial.png “\*\*\d\*\* <i>:smile:”"))).to_be_visible()
    expect(page.get_by_text("--model __mine__.py --classes classes.txt --data set")).to_be_visible()
    assert "secret_folder" not in page.content() + page.url

    page.goto(f"{hosted[0]}/sweep")
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.get_by_text("Finished:")).to_be_visible()
    expect(page.get_by_role("heading", name="__mine__.py · set")).to_be_visible()
    page.locator(".fw-links a").first.click()
    expect(page.locator(".fw-flipped")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "sign"), [("pixels", ".fw-grid img"), ("compare", ".fw-row"), ("defences", ".fw-checks")]
)
def test_it_works_on_the_other_pages(hosted, page, path, sign):
    page.goto(f"{hosted[0]}/{path}")
    expect(page.locator(sign)).to_be_visible()


def test_a_link_cannot_name_code_a_path_or_a_download(hosted, page):
    address, folder = hosted
    for name in (str(folder / "trap.py"), "trap:net", "timm:resnet34"):
        page.goto(f"{address}/?model={quote(name)}&ensemble={quote(name)}&index=9999&target=77")
        expect(page.get_by_text("value for model and ensemble is not valid")).to_be_visible()
        expect(page.locator(".fw-flipped")).to_be_visible()
    assert not (folder / "ran").exists()
    assert not (folder / "data").exists()


def test_a_bundled_model_can_be_hosted_on_other_images(hosted, page, tmp_path):
    flags = ["--model", "mnist-cnn", "--data", hosted[1] / "set"]
    with serving([*APP, *flags, "--port"], tmp_path) as address:
        page.goto(f"{address}/?eps=40")
        expect(page.locator(".fw-flipped")).to_contain_text("Flipped: 0 →")
        expect(page.get_by_role("combobox", name="Model")).to_have_value(re.compile(r"Small CNN \(the host's\)"))
