from playwright.sync_api import expect


def test_a_defence_looks_strong_is_flagged_and_broken(app, page):
    page.goto(f"{app}/defences")  # the server's first request
    expect(page.get_by_text("This defence only looks strong")).to_be_visible()
    clean, naive, adaptive, standard, robust = (
        int(text[:-1]) for text in page.locator(".fw-card strong").all_inner_texts()
    )
    assert clean >= naive >= 70
    assert max(adaptive, standard) <= 5 < 20 <= robust
    expect(page.locator("tr", has_text="Gradients are zero")).to_contain_text("Flagged")
    expect(page.locator(".fw-card", has_text="Adaptive attack")).to_contain_text("BPDA")
    expect(page.locator(".js-plotly-plot:visible")).to_contain_text("white-box")


def test_an_undefended_model_raises_nothing(app, page):
    page.goto(f"{app}/defences?model=mnist-cnn&defences=")
    expect(page.get_by_text("No sign of masked gradients")).to_be_visible()
    expect(page.locator(".fw-badge")).to_have_text(["Clear"] * 9)
    assert "defences=&" in page.url
