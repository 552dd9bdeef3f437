"""A study as plain data: its input, serialization and review. Requires neither Slicer nor Qt."""
