"""Figures of a study as PNG. Rendering needs no display and no OpenGL."""
