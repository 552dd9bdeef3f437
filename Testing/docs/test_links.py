"""Check that every relative link in README.md and docs/ resolves, with its anchor."""

import json
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("docs/*/*.ipynb")]


def read_markdown(path):
    """Return the Markdown of a page or a notebook, without its code blocks."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub gives the headings. A repeated heading gets a numbered suffix."""
    headings = re.findall(r"^#+ +(.*)", read_markdown(path), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return [f"{slug}-{index}" if index else slug for slug, count in counts.items() for index in range(count)]


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)", read_markdown(page)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and url.fragment not in list_anchors(target))):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_file_and_missing_anchor_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](page.md#other) [c](absent.md) [d](https://example.org/#x)\n")
    assert find_broken_links(page) == ["page.md#other", "absent.md"]
