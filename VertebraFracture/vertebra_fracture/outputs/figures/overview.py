"""A study on one page: the spine, and the network's view of the vertebra with the highest probability."""

from ...core import Study, Volume
from .. import wording
from ..colors import MUTED_COLOR
from .canvas import TITLE, Canvas, TextStyle
from .close_up import draw_cloud, draw_key_points, draw_lowest_section, draw_surface, get_oblique_view
from .spine import WIDTH_IN, draw_spine


def render_overview(study: Study, ct: Volume | None, title: str) -> bytes:
    """Return a PNG headed by the study's headline and `title`."""
    canvas = Canvas(12, 5.9)
    canvas.draw_text(
        (0.2, 0.15), wording.format_sentence(wording.format_headline(study)), TextStyle(16, bold=True), (0, 0)
    )
    canvas.draw_text((0.2, 0.52), title, TextStyle(11, MUTED_COLOR), (0, 0))
    canvas.draw_text((0.2, 5.8), f"VertebraFracture. {wording.RESEARCH_ONLY}", TITLE, (0, 1))
    draw_spine(canvas, 0.9, 4.75, study, ct)
    suspect = max(study.vertebrae, key=lambda finding: finding.probability or 0)
    section, cloud, keys, surface = ((WIDTH_IN + 0.2 + 2.1 * x, 1.15 + 2.3 * y, 2, 2) for y in (0, 1) for x in (0, 1))
    draw_lowest_section(canvas, section, suspect, study, ct)
    if suspect.surfaces:
        draw_cloud(
            canvas, cloud, suspect.surfaces.points_ras, get_oblique_view(suspect), f"{suspect.name}: surface points"
        )
    draw_key_points(canvas, keys, suspect)
    draw_surface(canvas, surface, suspect, study)
    return canvas.encode_png()
