from playwright.sync_api import expect

from fwcore.evaluation.paper.reproduce import recorded


def test_it_opens_on_recorded_results_beside_the_papers(app, page):
    page.goto(f"{app}/paper")  # the server's first request
    expect(page.get_by_text("Which conclusions hold?")).to_be_visible()
    expect(page.get_by_text("Recorded:").filter(has_text="on 10,000 images")).to_contain_text("fwcore reproduce table5")
    ours = next(row for row in reversed(recorded("table5")["rows"]) if row["method"] == "fw")["accuracy"]
    expect(page.locator("tr", has_text="92.08").first).to_contain_text(f"{100 * ours:.2f}92.08")
    page.get_by_text("Figures 1–3").click()
    expect(page.locator(".fw-ring").first).to_be_visible()
    page.get_by_role("link", name="Open it live").first.click()
    expect(page.locator(".fw-flipped")).to_be_visible()


def test_it_reruns_a_table(app, page):
    page.goto(f"{app}/paper?show=table4")
    expect(page.get_by_text("Run it here")).to_have_count(4)
    page.get_by_text("Run it here").first.click()
    page.get_by_role("spinbutton", name="Test images").fill("300")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Start on 300 images").click()
    expect(page.get_by_text("Rerun:")).to_contain_text("fwcore reproduce table4 --limit 300")
