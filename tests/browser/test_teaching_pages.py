import re
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.harness import serving


def click_pixel(page, row, column):
    # Measured in one call, once the image has loaded: a rerun may replace the element at any moment.
    box = page.wait_for_function(
        """() => {
            const box = document.querySelector('img[alt="Edited image"]')?.getBoundingClientRect();
            return box?.height > 100 && box.toJSON();
        }"""
    ).json_value()
    page.mouse.click(box["x"] + (column + 0.5) * box["width"] / 32, box["y"] + (row + 0.5) * box["height"] / 32)


def test_a_click_undoes_restores_and_paints_a_pixel(app, page):
    page.goto(f"{app}/pixels?index=3")  # the server's first request
    expect(page.locator(".fw-flipped")).to_contain_text("The search flips this airplane")
    first = page.locator("tr", has_text="needed").first
    row, column = (int(text) for text in first.locator("th, td").all_inner_texts()[:2])
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    click_pixel(page, row, column)
    expect(page.locator(".fw-held")).to_contain_text("The model says airplane")
    expect(page).to_have_url(re.compile(f"edits={row}-{column}-"))
    click_pixel(page, row, column)
    expect(page.locator(".fw-flipped")).to_be_visible()

    page.get_by_text("Challenge:").click()
    expect(page.locator(".fw-held")).to_contain_text("with 0 values changed")
    click_pixel(page, 20, 5)
    expect(page.locator("tr", has_text="by hand")).to_have_count(3)
    assert page.locator("tr", has_text="green").locator("th, td").all_inner_texts()[:2] == ["20", "5"]
    page.get_by_text("Overlay the gradient").click()
    expect(page.get_by_alt_text("Gradient")).to_be_visible()


def test_the_survey_leads_to_a_one_pixel_flip(app, page):
    page.goto(f"{app}/pixels?model=mnist-logreg&survey=50&steps=20")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    page.locator(".fw-links a").first.click()
    expect(page.locator(".fw-flipped")).to_contain_text("with 1 value changed")


def test_what_is_on_screen_can_be_taken_away(app, page, tmp_path):
    page.goto(f"{app}/?model=mnist-cnn&method=pfw")
    page.get_by_text("Take it away").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="arrays.npz").click()
    scope = {}
    exec(page.locator("code", has_text="import fwcore").inner_text(), scope)
    assert np.allclose(np.load(download.value.path())["adversarial"], scope["result"].adversarial[0], atol=1e-5)


@pytest.mark.parametrize(
    ("link", "expected"),
    [("compare?methods=fw,afw&norms=l1,l2&steps=10", "AFW, ℓ2: the atoms' weights"), ("learn", "The duality gap")],
)
def test_cold_deep_links_into_a_classroom(link, expected, page, tmp_path):
    command = [sys.executable, "-m", "fwcore", "app", "--host", "127.0.0.1", "--port"]
    with serving(command, tmp_path, {"FWCORE_DATA": str(tmp_path)}) as address:
        page.goto(f"{address}/{link}")
        expect(page.get_by_text(expected)).to_be_visible()
        expect(page.locator(".js-plotly-plot")).to_have_count(5 if "compare" in link else 2)


def test_the_lessons_follow_their_controls(app, page):
    page.goto(f"{app}/learn")
    page.get_by_role("button", name="Away steps cure it").click()
    expect(page.get_by_role("heading", name="Away-step Frank-Wolfe")).to_be_visible()
    page.get_by_text("Worked examples").click()
    sums = page.locator(".katex-html")
    expect(sums.last).to_contain_text("=0.54")
    page.get_by_role("spinbutton", name="λ").fill("0.05")
    page.keyboard.press("Enter")
    expect(sums.last).to_contain_text("=0.52")
    page.get_by_text("A slice through").click()
    expect(page.locator(".legendtext:visible", has_text="dog")).to_be_visible()


def test_every_link_of_the_lesson_plan_opens(app, page):
    plan = (Path(__file__).parents[2] / "docs/classroom.md").read_text(encoding="utf-8")
    links = re.findall(r"\(http://localhost:8501(\S*?)\)", plan)
    assert len(links) > 10
    for link in links:
        page.goto(app + link)
        expect(
            page.locator(".js-plotly-plot, .katex, .fw-frame, .fw-card, .fw-table")
            .or_(page.get_by_text("Up to about"))
            .first
        ).to_be_visible()
        expect(page.locator(".fw-problem").or_(page.get_by_text("is not valid"))).to_have_count(0)
