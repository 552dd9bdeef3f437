"""Why a vertebra is not assessed, or needs a second look.

A member's value is its text for users. Programs and stored results use its `code`, which never changes.
"""

from enum import StrEnum


class CodedEnum(StrEnum):
    """An enum whose members have a display text and a stable code."""

    @property
    def code(self) -> str:
        return self.name.lower()


class Reason(CodedEnum):
    """Why a vertebra is not assessed."""

    CERVICAL = "cervical levels are not assessed"
    SACRUM = "the sacrum is not assessed"
    CUT = "the body is cut off by the scan"
    FRAGMENT = "only a fragment of this vertebra is labelled"
    COARSE = "the voxels are too coarse for a body of this size"
    THICK_SLICES = "the slices are too thick to rule out a fracture"
    MISSING_SLICES = "slices of the CT are missing in this body"
    TWO_BODIES = "check the segmentation: one label covers two bodies"
    SHARED = "check the segmentation: two labels share this body"
    MISSHAPEN = "check the segmentation: the mask is not shaped like a vertebra"
    NOT_IN_MASK = "the mask lacks this vertebra, which the reader added"
    WRONG_LEVEL = "check the segmentation: the label is not on a vertebra of this level"
    TOO_SMALL = "the spine is too small: young children are not assessed"
    UNCERTAIN = "check the segmentation: the segmenter is uncertain of this body's outline"
    BLIND = "the model's finding is hidden in a blind reading"  # only in Slicer's scene, never in results

    @property
    def is_out_of_scope(self) -> bool:
        """Whether the method never assesses this level, regardless of the scan."""
        return self in (Reason.CERVICAL, Reason.SACRUM)

    @property
    def is_scan_edge(self) -> bool:
        """Whether this reason is expected at either end of the scanned column."""
        return self in (Reason.CUT, Reason.FRAGMENT)

    @property
    def is_mask_fault(self) -> bool:
        """Whether a better mask of the same scan could be assessed."""
        return self in (Reason.FRAGMENT, Reason.TWO_BODIES, Reason.SHARED, Reason.MISSHAPEN, Reason.UNCERTAIN)

    @property
    def is_label_confusion(self) -> bool:
        """Whether the segmenter has confused this level with another."""
        return self in (Reason.TWO_BODIES, Reason.SHARED)


class Doubt(CodedEnum):
    """Why an assessed finding needs a second look."""

    ARCH_ASTRAY = "the arch lies in front or to the side: check the image's orientation"
    UPSIDE_DOWN = "the column lies upside down or across: check the label convention and the image's orientation"
    SPILL = "the label spills into a neighbouring body"
    HOLES = "the mask has holes in the body, as cement or screws leave"
    BORROWED_BONE = "another label lies on an endplate, and may hold bone of this body"
    NEIGHBOUR = "the labels beside this body are mixed up, so its own may be wrong too"
    CANAL_FILLED = "the mask takes in part of the spinal canal"
    POOR_MASK = "the mask is of poor quality, so its heights may be wrong"
    UNFAMILIAR = "the mask's shape is outside what the model knows"
    DISAGREEMENT = "the shape network and the measured heights disagree"
