"""The stored reasons for a record without a sample that arise from the table of grades."""

FOREIGN_MATERIAL = "foreign material (grade x)"
MISSING_FROM_MASK = "graded, but the mask skips this level"
BEYOND_MASK = "graded, but beyond the mask's first or last level"

UNSCORED_REASONS = (FOREIGN_MATERIAL, BEYOND_MASK)
