"""Studies as MRML nodes. Requires Slicer's scene, but not Qt."""

STUDY_ATTRIBUTE = "VertebraFracture.Study"  # marks a study's text node and its folder item
PART_ATTRIBUTE = "VertebraFracture.Part"  # the part name of a node that displays a result
