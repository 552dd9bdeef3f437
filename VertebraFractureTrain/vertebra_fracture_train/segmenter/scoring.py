"""Scoring of a trained segmenter on the held-out patients, with the code of `segment` and `compare`."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np

from vertebra_fracture.comparison import TOLERANCE_MM, Agreement, Comparison, measure_agreement
from vertebra_fracture.core import UNCERTAIN_WORD, InputError, Listener, Volume
from vertebra_fracture.ct import segment
from vertebra_fracture.inputs import rasterize_segments, read_ct, read_segments, write_nifti
from vertebra_fracture.outputs import find_unused_path

from ..common import write_text
from .cases import SegmenterDataset

SCORES_FORMAT_VERSION = 1
HELD_OUT_DIRECTORY_NAME = "held_out"


def score_segmenter(
    dataset: SegmenterDataset, output_directory: Path, device: str, listener: Listener
) -> dict[str, Comparison]:
    """Segment the held-out scans, and return the comparison with the reference by scan name.

    The masks and scores.json are patient data, so they are written to a new directory beside `output_directory`,
    which is meant to be shared. A missed structure has Dice 0.

    Raises:
        InputError: No held-out scan could be scored.
    """
    sibling_path = Path(f"{output_directory.resolve()}_{HELD_OUT_DIRECTORY_NAME}")
    for path in sorted(output_directory.glob(f"{HELD_OUT_DIRECTORY_NAME}*")):  # where earlier releases wrote them
        shutil.move(path, find_unused_path(sibling_path))
    scores_directory, comparisons = find_unused_path(sibling_path), {}
    for case in dataset.held_out:
        listener.progress(f"Segmenting the held-out scan {case.name}")
        try:
            labels, names = segment(read_ct(case.ct), device=device, segmenter=output_directory, warn=listener.warn)
        except InputError as error:
            listener.warn(f"{case.name} is not scored: {error}")
            continue
        write_nifti(labels, scores_directory / f"{case.name}_seg.nii.gz", names)
        names = {label: name.removesuffix(f"_{UNCERTAIN_WORD}") for label, name in names.items()}
        expected = dataset.reader.read_masks(case.mask, names)
        predicted = {
            label_segment.number: rasterize_segments([label_segment]) for label_segment in read_segments(labels)
        }
        empty_mask = Volume(np.zeros((1, 1, 1), bool), labels.ijk_to_ras)
        comparisons[case.name] = Comparison(
            tuple(
                measure_agreement(names[label], mask, predicted.get(label, empty_mask))
                for label, mask in expected.items()
            ),
            tuple(names[label] for label in expected if label not in predicted),
            tuple(names[label] for label in predicted if label not in expected),
            TOLERANCE_MM,
        )
    if not comparisons:
        raise InputError(f"the segmenter in {output_directory} is trained, but no held-out scan could be scored")
    scores = {
        "format": SCORES_FORMAT_VERSION,
        "mean_dice": compute_mean_dice(comparisons),
        "scans": {name: asdict(comparison) for name, comparison in comparisons.items()},
    }
    write_text(scores_directory / "scores.json", json.dumps(scores, indent=2) + "\n")
    listener.progress(f"The held-out masks and their scores are in {scores_directory}")
    return comparisons


def compute_mean_dice(comparisons: dict[str, Comparison]) -> float:
    """Return the mean Dice over all reference structures of all scans."""
    agreements: list[Agreement] = [
        structure for comparison in comparisons.values() for structure in comparison.structures
    ]
    return float(np.mean([structure.dice for structure in agreements])) if agreements else 0.0
