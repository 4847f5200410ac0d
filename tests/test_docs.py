"""The manual's Python examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
from manual import PAGES, blocks, pages_with


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    import torch

    examples = [code for code in blocks(page, "python") if '"cuda' not in code or torch.cuda.is_available()]
    if not examples:
        pytest.skip("needs a CUDA GPU")
    (script := tmp_path / "page.py").write_text("\n".join(examples))
    done = subprocess.run([sys.executable, "-W", "error", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], path


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
