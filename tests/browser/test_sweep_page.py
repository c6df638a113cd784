import re
import sys

import pandas as pd
import pytest
from playwright.sync_api import expect

import fwcore
from benchmarks.harness import serving


def test_a_sweep_starts_survives_a_reload_cancels_and_exports(app, page, new_page):
    page.goto(f"{app}/sweep?models=mnist-cnn&methods=fw,pgd&steps=20&eps=2,6")  # the server's first request
    expect(page.get_by_text("Up to about")).to_be_visible()
    expect(page.get_by_role("link", name="Paper")).to_be_visible()
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.get_by_text(re.compile("Running: .* left"))).to_be_visible()
    page.reload()
    expect(page.get_by_text("Running:")).to_be_visible()
    page.close()

    page = new_page()
    page.goto(f"{app}/sweep")
    page.get_by_role("combobox", name="Earlier sweeps").click()
    page.get_by_role("option", name="(running)").click()
    expect(page.locator(".js-plotly-plot:visible").first).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    status = page.get_by_text("Stopped after")
    expect(status).to_be_visible()
    done = int(re.search(r"after ([\d,]+)", status.inner_text())[1].replace(",", ""))
    with page.expect_download() as download:
        page.get_by_role("button", name="summary.csv").click()
    exported = pd.read_csv(download.value.path()).query("method == 'fw'")
    images, labels = fwcore.load_dataset("mnist", done)
    expected = fwcore.sweep(fwcore.load_model("mnist-cnn"), images, labels, eps=[2, 3, 4, 6]).table()
    assert exported.accuracy.tolist() == pytest.approx(expected.accuracy.tolist(), abs=1.5 / done)

    page.get_by_role("button", name="Resume").click()
    page.get_by_role("button", name="Cancel").click()
    expect(status).to_be_visible()


def test_minimum_norm_methods_get_their_own_steps(app, page):
    page.goto(f"{app}/sweep?images=20&norm=l0&confidence=1&target=3")
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.get_by_role("status").filter(has_text="Finished:")).to_contain_text("C&W (200) · ℓ0")
    page.locator(".fw-links a").first.click()
    expect(page.locator(".fw-flipped")).to_contain_text("→ 3")


def test_a_flipped_image_opens_on_the_attack_page(app, page):
    page.goto(f"{app}/sweep?images=500")
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.get_by_text("Finished:")).to_be_visible()
    # Until a rerun ends, Streamlit keeps the chart that it replaced in the page, hidden.
    expect(page.locator(".legendtext:visible", has_text="Exact")).to_be_visible()
    link = page.locator(".fw-links a").first
    label = link.inner_text()[0]
    link.click()
    expect(page.locator(".fw-flipped")).to_contain_text(f"Flipped: {label} →")


def test_a_damaged_sweep_is_named_on_the_page(page, tmp_path):
    (tmp_path / "sweeps/abc").mkdir(parents=True)
    (tmp_path / "sweeps/abc/manifest.json").write_text("{")
    with serving([sys.executable, "-m", "fwcore", "app", "--port"], tmp_path) as address:
        page.goto(f"{address}/sweep?sweep=abc")
        expect(page.locator(".fw-problem")).to_contain_text("holds no readable sweep manifest")
