"""The model parts of a vertebra, and their display settings."""

from dataclasses import dataclass, field, replace

from vertebra_fracture.core import Finding, Reason, Study
from vertebra_fracture.outputs import BONE_COLOR, Rgb, get_grade_color, get_probability_color

from .measurement_lines import LOSS

SURFACE, RESTORED, POINTS, KEY_POINTS = "surface", "restored", "point cloud", "key points"
RECONSTRUCTION, ENDPLATES = "reconstruction", "endplates"
PRIOR_KEY_POINTS = "prior key points"  # never visible; for a prior that is not in the scene
REPAIR_ADDED, REPAIR_REMOVED = "added by repair", "removed by repair"  # contours in the slice views
REPAIR_COLORS = {REPAIR_ADDED: (0.0, 0.78, 0.33), REPAIR_REMOVED: (0.88, 0.0, 0.88)}  # as in the report
DETAILS = (RESTORED, POINTS, KEY_POINTS, RECONSTRUCTION, ENDPLATES)
MODELS = (SURFACE, *DETAILS)
_FADED_OPACITY = 0.25  # of the surface, while an inner part is visible

SUNK, INDEX = "sunk_mm", "index"
KEY_POINT_COLORINGS = {SUNK: "How far they sank", INDEX: "Index", "value": "Learned value", "distance_mm": "Distance"}
GRADE = "grade"
VERTEBRA_COLORINGS = {GRADE: "Grade", "probability": "Probability", "shape_probability": "Shape probability"}

# The visible parts of each preset, with their opacities.
VIEW_PRESETS = {
    "Findings": {SURFACE: 1.0},
    "Restored": {SURFACE: 1.0, RESTORED: 0.35},
    "Point cloud": {POINTS: 1.0},
    "Key points": {KEY_POINTS: 1.0},
    "Reconstruction": {RECONSTRUCTION: 1.0},
}


@dataclass(frozen=True)
class Appearance:
    """Display settings. They are saved with each study under these field names."""

    shown: list[str] = field(default_factory=lambda: [SURFACE])
    opacity: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MODELS, 1.0) | VIEW_PRESETS["Restored"])
    key_point_coloring: str = SUNK  # a point array name; falls back to INDEX if the model lacks it
    alone: bool = False  # show only the selected vertebra in 3D
    probability: str = GRADE  # the key of VERTEBRA_COLORINGS
    lines: str = LOSS  # the measurement lines in the sagittal view; see `get_line_modes`
    side_by_side: bool = True  # with a prior scan, if there is one
    overlays: bool = True  # False hides everything that is drawn on the images
    key_point_size_mm: float = 1.5  # the diameter of a glyph
    collapse: float = 1.0  # the selected vertebra's shape, from 0 (restored) to 1 (as scanned)

    @property
    def view_preset(self) -> str | None:
        """The key of VIEW_PRESETS that matches the visible parts, if any."""
        return next((name for name, opacities in VIEW_PRESETS.items() if set(opacities) == set(self.shown)), None)

    @property
    def shows_details(self) -> bool:
        """Whether any part other than the surface is visible."""
        return any(part in DETAILS for part in self.shown)

    @property
    def can_morph(self) -> bool:
        """Whether a visible part shows the restored shape."""
        return KEY_POINTS in self.shown or RESTORED in self.shown

    @property
    def is_morphed(self) -> bool:
        """Whether the selected vertebra is shown in another shape than the scanned one."""
        return self.can_morph and self.collapse < 1

    def apply_view_preset(self, name: str) -> "Appearance":
        """Return a copy with the parts and opacities of `VIEW_PRESETS[name]`."""
        return replace(self, shown=list(VIEW_PRESETS[name]), opacity=self.opacity | VIEW_PRESETS[name], collapse=1.0)

    def toggle_part(self, part: str, is_visible: bool) -> "Appearance":
        """Return a copy with `part` shown or hidden.

        The surface fades when the first inner part is shown, and becomes opaque again when the last is hidden.
        """
        shown = [name for name in MODELS if (is_visible if name == part else name in self.shown)]
        inner_part_count, opacity = len(set(shown) - {SURFACE, RESTORED}), self.opacity[SURFACE]
        if part not in (SURFACE, RESTORED) and (is_visible, inner_part_count, opacity) in (
            (True, 1, 1),
            (False, 0, _FADED_OPACITY),
        ):
            opacity = _FADED_OPACITY if is_visible else 1.0
        return replace(self, shown=shown, opacity=self.opacity | {SURFACE: opacity})

    def get_probability(self, finding: Finding) -> float | None:
        """Return the selected kind of probability, or the combined one, which is all that format 1 stored."""
        probability = finding.shape_probability if self.probability == "shape_probability" else None
        return finding.probability if probability is None else probability

    def get_color(self, finding: Finding, study: Study) -> Rgb:
        """Return the color of the reader's decision, or else that of the model's grade or probability."""
        if finding.reason is Reason.BLIND:
            return BONE_COLOR
        if self.probability == GRADE or finding.is_decided:
            return get_grade_color(finding)
        return get_probability_color(self.get_probability(finding), study.model.threshold)
