"""Figures that stand alone in an archive, each with its finding and the research notice."""

import io
import textwrap

from PIL import Image

from ...core import Study, Volume
from .. import wording
from .canvas import DPI, TITLE, Canvas, TextStyle
from .close_up import render_close_up
from .spine import render_spine

_MARGIN_IN, _LINE_HEIGHT_IN = 0.15, 0.19
_CHARACTERS_PER_INCH = 13


def render_key_images(study: Study, ct: Volume | None) -> list[Image.Image]:
    """Return RGB images of the spine, and then of each notable vertebra."""
    figures = [(wording.summary(study), render_spine(study, ct))]
    figures += [
        (f"{finding.name}: {wording.describe_finding(finding)}", render_close_up(finding, study, ct))
        for finding in study.vertebrae
        if finding.is_notable and finding.mask
    ]
    return [_add_caption(Image.open(io.BytesIO(png)), caption) for caption, png in figures]


def _add_caption(figure: Image.Image, caption: str) -> Image.Image:
    width_in = figure.width / DPI
    lines = textwrap.wrap(caption, int(width_in * _CHARACTERS_PER_INCH))
    top_in = 2 * _MARGIN_IN + len(lines) * _LINE_HEIGHT_IN
    bottom_in = top_in + figure.height / DPI + _MARGIN_IN / 2
    canvas = Canvas(width_in + 2 * _MARGIN_IN, bottom_in + _LINE_HEIGHT_IN + _MARGIN_IN / 2)
    for index, line in enumerate(lines):
        canvas.draw_text((_MARGIN_IN, _MARGIN_IN + index * _LINE_HEIGHT_IN), line, TextStyle(9.5), (0, 0))
    canvas.draw_text((_MARGIN_IN, bottom_in), f"VertebraFracture. {wording.RESEARCH_ONLY}", TITLE, (0, 0))
    image = Image.open(io.BytesIO(canvas.encode_png()))
    image.paste(figure, (round(_MARGIN_IN * DPI), round(top_in * DPI)))
    return image
