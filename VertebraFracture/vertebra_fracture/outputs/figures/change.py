"""One vertebra in the prior and the current scan, in the section with the largest height change."""

from dataclasses import replace

import numpy as np

from ...core import MM, Finding, Frame, Study, Volume, transform_points
from .canvas import LABEL, Canvas
from .section import add_section_panel, get_line_color


def render_change(finding: Finding, study: Study, ct: Volume | None, prior: Study, prior_ct: Volume | None) -> bytes:
    """Return a PNG of the prior section, and of the current one under the prior outline.

    Raises:
        ValueError: The heights of `finding` were not compared.
    """
    body, change = finding.body, finding.change
    if not body or not change or change.section is None or change.site is None or change.height_change_mm is None:
        raise ValueError(f"the heights of {finding.name} were not compared")
    frame, to_prior = body.get_section_frame(change.section), np.linalg.inv(np.array(change.prior_to_today))
    prior_frame = Frame(
        transform_points(frame.center_ras, to_prior[:3, :3], to_prior[:3, 3]), frame.axes_ras @ to_prior[:3, :3].T
    )
    outline_mm = frame.to_local(np.array(change.prior_outline_ras))[:, 1:]
    height_mm = frame.to_local(body.get_height_line_ras(change.section, change.site))[:, 1:]
    half_mm = 0.95 * max(body.depth_mm, np.ptp(outline_mm, axis=0).max())
    canvas = Canvas(4.6, 2.47)
    titles = (
        f"{change.prior_level}, {prior.exam.study_date or 'prior scan'}",
        f"{finding.name}, {study.exam.study_date or 'this scan'}, and the prior outline",
    )
    prior_panel = add_section_panel(canvas, (0, 0.21, 2.26, 2.26), prior_frame, half_mm, prior, prior_ct, titles[0])
    current_panel = add_section_panel(canvas, (2.34, 0.21, 2.26, 2.26), frame, half_mm, study, ct, titles[1])
    prior_panel.draw_line(outline_mm, get_line_color(prior_ct), dashed=True)
    current_panel.draw_line(outline_mm, get_line_color(ct), dashed=True)
    current_panel.draw_ruler(height_mm, get_line_color(ct), 1.8)
    sign = "\N{MINUS SIGN}" if change.height_change_mm < 0 else "+"
    text = f"{sign}{MM.format_value(abs(change.height_change_mm))}"
    current_panel.draw_text((height_mm[0, 0], outline_mm[:, 1].max() + 1.5), text, replace(LABEL, bold=True), (0.5, 1))
    return canvas.encode_png()
