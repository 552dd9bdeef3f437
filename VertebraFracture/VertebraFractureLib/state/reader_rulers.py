"""The height rulers that the reader can drag."""

from dataclasses import dataclass

import numpy as np

from vertebra_fracture.core import Finding, Frame, HeightSite

from .measurement_lines import HEIGHTS, LOSS, AnnotatedSection

_INITIAL_LENGTH_MM = 20.0
# By line mode: how far each ruler of an unmeasured vertebra starts in front of its center.
_INITIAL_OFFSETS_MM: dict[str, dict[HeightSite, float]] = {
    LOSS: {"lowest": 9.0, "reference": -9.0},
    HEIGHTS: {"anterior": 13.0, "middle": 0.0, "posterior": -13.0},
}


@dataclass(frozen=True, eq=False)
class ReaderRuler:
    """A draggable ruler. It is the reader's measurement only once it has been moved."""

    ends_ras: np.ndarray  # (2, 3)
    is_moved: bool


def compute_reader_rulers(
    finding: Finding, section: AnnotatedSection, line_mode: str, initial_frame: Frame | None
) -> dict[HeightSite, ReaderRuler]:
    """Return the reader's stored rulers, and an unmoved one on each of the model's other heights in `section`.

    Args:
        finding: The selected vertebra.
        section: Its section for `line_mode`.
        line_mode: Only LOSS and HEIGHTS have rulers.
        initial_frame: Where to start the rulers of a vertebra without heights. None shows none until one is stored.
    """
    if line_mode not in _INITIAL_OFFSETS_MM:
        return {}
    heights = finding.review.heights if finding.review else ()
    initial_ends_ras = {ruler.site: ruler.ends_ras for ruler in section.rulers if ruler.site}
    if finding.reason and (frame := section.frame if heights else initial_frame):
        initial_ends_ras = {
            site: frame.to_ras(np.array([[0, offset_mm, side * _INITIAL_LENGTH_MM / 2] for side in (-1, 1)]))
            for site, offset_mm in _INITIAL_OFFSETS_MM[line_mode].items()
        }
    unmoved = {site: ReaderRuler(ends_ras, is_moved=False) for site, ends_ras in initial_ends_ras.items()}
    return unmoved | {height.site: ReaderRuler(np.array(height.ends_ras), is_moved=True) for height in heights}
