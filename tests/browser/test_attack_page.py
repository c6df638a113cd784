import base64
import io
import re

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import expect

import fwcore
from fwcore.data.datasets import load_pixels
from fwcore.data.image_files import png


def picture(page, name):
    source = page.get_by_alt_text(name, exact=True).get_attribute("src")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))).astype(
        int
    )


def finished(page, settings):
    """The caption that states the settings is the last thing drawn."""
    expect(page.get_by_text(re.compile(re.escape(settings) + ".* · seed"))).to_be_visible()
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).click()


def test_a_cold_start_shows_a_finished_sparse_flip(app, page):
    page.goto(app)
    finished(page, "Frank-Wolfe · ℓ1")
    expect(page.locator(".fw-flipped")).to_contain_text("survives 8-bit rounding")
    expect(page.locator(".js-plotly-plot")).to_have_count(4)
    assert 0 < (picture(page, "Original") != picture(page, "Adversarial")).any(2).sum() <= 60


def test_a_change_of_method_runs_that_method_and_back_undoes_it(app, page):
    page.goto(f"{app}/?index=3&norm=linf&eps=4/255")
    finished(page, "Frank-Wolfe · ℓ∞")
    choose(page, "Method", "Fast gradient (FGSM)")
    finished(page, "Fast gradient (FGSM) · ℓ∞ ≤ 4/255")
    assert "method=fgsm" in page.url
    images, labels = fwcore.load_dataset("cifar10", 1, start=3)
    expected = fwcore.attack(
        fwcore.load_model("cifar10-resnet20"), images, labels, method="fgsm", norm="linf", eps=4 / 255
    )
    assert (
        picture(page, "Adversarial") == (expected.adversarial[0] * 255).round().permute(1, 2, 0).numpy()
    ).mean() > 0.999
    page.go_back()
    finished(page, "Frank-Wolfe · ℓ∞")


def test_a_shared_link_shows_the_same_step_of_the_same_attack(app, page, new_page):
    page.goto(f"{app}/?method=pfw&seed=3&restarts=2")
    finished(page, "Pairwise")
    choose(page, "Model", "Small CNN · MNIST")
    finished(page, "ℓ1 ≤ 16")
    page.locator(".st-key-thumb-6 button").click()
    expect(page).to_have_url(re.compile("index=6"))
    finished(page, "ℓ1 ≤ 16")
    best = picture(page, "Adversarial")
    page.get_by_role("slider", name="Replay the steps").press("Home")
    expect(page.get_by_text("Step 0 (start)")).to_be_visible()
    assert (picture(page, "Adversarial") == load_pixels("mnist", 7)[0][6, 0].numpy()).all()
    page.get_by_role("slider", name="Replay the steps").press("ArrowRight")
    expect(page).to_have_url(re.compile("step=1"))

    other = new_page()
    other.goto(page.url)
    finished(other, "Pairwise Frank-Wolfe · ℓ1 ≤ 16")
    assert (picture(other, "Adversarial") == picture(page, "Adversarial")).all()
    assert (picture(other, "Adversarial") != best).any()


def test_back_works_after_scrubbing(app, page):
    page.goto(app)
    finished(page, "Frank-Wolfe")
    page.get_by_role("slider", name="Replay the steps").press("Home")
    expect(page).to_have_url(re.compile("step=0"))
    page.go_back()
    expect(page.get_by_text("the best one")).to_be_visible()


def test_an_upload_is_attacked_and_travels_in_the_link(app, page, new_page):
    page.goto(app)
    finished(page, "Frank-Wolfe")
    upload = page.locator("input[type=file]")
    upload.set_input_files({"name": "**<b>bad<b>**.png", "mimeType": "image/png", "buffer": b"not a picture"})
    expect(page.locator(".fw-problem")).to_contain_text("**<b>bad<b>**.png: The file is damaged")
    mirrored = load_pixels("cifar10", 14)[0][13].flip(2)
    upload.set_input_files({"name": "horse.png", "mimeType": "image/png", "buffer": png(mirrored)})
    expect(page.get_by_text("The picture has no label")).to_be_visible()
    other = new_page()
    other.goto(page.url)
    for each in (page, other):
        expect(each.locator("figcaption").first).to_contain_text("horse")
        assert (picture(each, "Original") == mirrored.permute(1, 2, 0).numpy()).all()


def test_one_changed_pixel_reaches_the_screen_unaltered(app, page):
    page.goto(f"{app}/?index=3&steps=1&eps=40/255")
    finished(page, "ℓ1 ≤ 40/255")
    expect(page.locator(".fw-ring")).to_have_count(2)
    images, labels = fwcore.load_dataset("cifar10", 1, start=3)
    result = fwcore.attack(fwcore.load_model("cifar10-resnet20"), images, labels, eps=40 / 255, steps=1)
    expected = (result.adversarial[0] * 255).round().permute(1, 2, 0).to(torch.int64).numpy()
    assert (
        np.abs(expected - picture(page, "Original")).sum() == np.abs(expected - picture(page, "Original")).max() == 40
    )

    shot = page.get_by_alt_text("Adversarial").screenshot(style=".fw-ring {display: none}")
    screen = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))
    for offset in (0.3, 0.5, 0.7):  # smoothing would show away from the centres
        rows, columns = (((np.arange(32) + offset) * size / 32).astype(int) for size in screen.shape[:2])
        assert (screen[rows][:, columns] == expected).all()


def test_a_slow_attack_updates_live_and_a_control_cancels_it(app, page):
    page.goto(f"{app}/?method=pgd&steps=1000&restarts=10")
    banner = page.locator(".fw-running strong")
    expect(banner).to_contain_text("Attacking: step")
    expect(page.locator(".js-plotly-plot")).to_have_count(4)
    expect(banner).not_to_have_text(banner.inner_text())
    for index in (2, 3, 4):  # more than there are workers: were they not cancelled, the next would wait
        page.locator(f".st-key-thumb-{index} button").click()
        expect(page).to_have_url(re.compile(f"index={index}"))
    choose(page, "Method", "Fast gradient (FGSM)")
    expect(page.get_by_text("Fast gradient (FGSM) · ℓ1")).to_be_visible(timeout=20_000)


def test_a_hand_edited_link_falls_back_and_says_so(app, page):
    page.goto(f"{app}/?eps=nan&method=best&upload=AAAA")
    expect(page.get_by_text("value for upload and method and eps is not valid")).to_be_visible()
    finished(page, "Frank-Wolfe · ℓ1")


def test_a_minimum_norm_method_shows_its_own_curves(app, page):
    page.goto(f"{app}/?model=mnist-logreg")
    finished(page, "Frank-Wolfe · ℓ1")
    choose(page, "Method", "Carlini-Wagner")
    finished(page, "Carlini-Wagner · smallest ℓ2")
    expect(page.locator(".fw-flipped")).to_contain_text("survives 8-bit rounding")
    expect(page.get_by_role("heading", name="The constant c")).to_be_visible()
    expect(page.get_by_role("heading", name="Duality gap")).to_have_count(0)


def test_a_defended_ensemble_stops_the_naive_attack_only(app, page):
    page.goto(f"{app}/?model=mnist-cnn&ensemble=mnist-logreg&weight=2&defences=bits:4&adaptive=0&index=0&norm=linf")
    finished(page, "naive")
    expect(page.locator(".fw-held")).to_contain_text("The gradient is zero")
    page.get_by_text("Adaptive attack").click()
    finished(page, "BPDA")
    expect(page.locator(".fw-flipped")).to_be_visible()
