"""Data sets, training and evaluation for vertebra_fracture."""

__all__ = ["cli", "common", "data", "evaluation", "experiments", "segmenter", "training"]
