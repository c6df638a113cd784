import re
from pathlib import Path

import pytest

from fwcore.cli.main import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_commands_parse_and_links_lead_somewhere(page, tmp_path, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    monkeypatch.setenv("FWCORE_DATA", str(tmp_path))  # a new user has downloaded nothing
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
        assert capsys.readouterr().out
    for command in re.findall(r"fwcore ([a-z]+ --[a-z]+ [^`\n#]+)", text):
        assert build_parser().parse_args(command.split()).command
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
