"""The report as an A4 PDF: the findings, the key images and the table of levels."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from ..core import SOFTWARE_NAME, VERSION, Study
from . import tables, wording
from .colors import MUTED_COLOR

_TITLE = "Vertebral fracture report"
_PAGE_WIDTH_PT, _PAGE_HEIGHT_PT, _MARGIN_PT, _POINTS_PER_INCH = 595, 842, 50, 72
_TEXT_WIDTH_PT = _PAGE_WIDTH_PT - 2 * _MARGIN_PT
_CHARACTER_WIDTH_EM, _LINE_HEIGHT_EM = 0.605, 1.45  # that of the monospaced font, which bounds ordinary prose too


def render_pdf(study: Study, key_images: Sequence[Image.Image]) -> bytes:
    """Return the PDF. Every page names the patient and carries the research notice."""
    layout = _PageLayout()
    layout.add_text(_TITLE, 16, weight="bold")
    layout.add_text(wording.format_exam(study.exam), 9, color=MUTED_COLOR)
    layout.add_text(wording.format_findings(study), 9)
    for image in key_images:
        layout.add_image(image)
    table = tables.format_terminal_table(study).partition("\n\n")
    row_length = max(map(len, table[0].splitlines())) + 1
    layout.add_text(table[0], min(8, _TEXT_WIDTH_PT / _CHARACTER_WIDTH_EM / row_length), family="monospace")
    layout.add_text(table[2], 8, color=MUTED_COLOR)

    software = f"{SOFTWARE_NAME} {VERSION}"
    file = io.BytesIO()
    with PdfPages(file, metadata={"Title": _TITLE, "Subject": wording.RESEARCH_ONLY, "Creator": software}) as pdf:
        for number, page in enumerate(layout.pages, 1):
            footer = f"{wording.RESEARCH_ONLY} {software}. Page {number} of {len(layout.pages)}"
            _draw_line(page, _MARGIN_PT / 2, wording.format_identity(study.exam), 8, color=MUTED_COLOR)
            _draw_line(page, _PAGE_HEIGHT_PT - _MARGIN_PT / 2, footer, 8, weight="bold")
            pdf.savefig(page)
    return file.getvalue()


class _PageLayout:
    """Stacks text and images, and starts a new page when one is full."""

    def __init__(self) -> None:
        self.pages: list[Figure] = []
        self._bottom_pt: float = _PAGE_HEIGHT_PT

    def add_text(self, text: str, size_pt: float, **font: Any) -> None:
        line_length = int(_TEXT_WIDTH_PT / _CHARACTER_WIDTH_EM / size_pt)
        for paragraph in text.splitlines():
            for line in textwrap.wrap(paragraph, line_length) or [""]:
                self._reserve_height(size_pt * _LINE_HEIGHT_EM)
                _draw_line(self.pages[-1], self._bottom_pt, line, size_pt, **font)
        self._bottom_pt += size_pt

    def add_image(self, image: Image.Image) -> None:
        height_pt = min(_TEXT_WIDTH_PT * image.height / image.width, _PAGE_HEIGHT_PT - 2 * _MARGIN_PT)
        self._reserve_height(height_pt)
        left, bottom = _MARGIN_PT / _PAGE_WIDTH_PT, 1 - self._bottom_pt / _PAGE_HEIGHT_PT
        axes = self.pages[-1].add_axes((left, bottom, 1 - 2 * left, height_pt / _PAGE_HEIGHT_PT))
        axes.set_axis_off()
        axes.imshow(image, interpolation="none")

    def _reserve_height(self, height_pt: float) -> None:
        if self._bottom_pt + height_pt > _PAGE_HEIGHT_PT - _MARGIN_PT:
            self.pages.append(Figure((_PAGE_WIDTH_PT / _POINTS_PER_INCH, _PAGE_HEIGHT_PT / _POINTS_PER_INCH)))
            self._bottom_pt = _MARGIN_PT
        self._bottom_pt += height_pt


def _draw_line(page: Figure, baseline_pt: float, text: str, size_pt: float, **font: Any) -> None:
    page.text(
        _MARGIN_PT / _PAGE_WIDTH_PT, 1 - baseline_pt / _PAGE_HEIGHT_PT, text, size=size_pt, parse_math=False, **font
    )
