"""Generate morphometry/norms.json: python Testing/tools/fit_norms.py DATASET

Log sizes are fitted as a level's norm plus a patient's scale, on grade 0 and on ungraded bodies that appear intact.
"""

import json
import sys

import numpy as np

from vertebra_fracture.core.body import MIDLINE, SITE_FRACTIONS
from vertebra_fracture.morphometry.features import compute_zone_means
from vertebra_fracture.morphometry.norms import KNOT_RANKS, NORMS_FILE, compute_knot_weights, get_level_rank
from vertebra_fracture_train.data.dataset import Dataset


def fit_norms(dataset):
    dataset = dataset.select_assessed().filter_records(lambda record: not record.grade)
    patients = np.array(sorted(dataset.patients))
    design, sizes_mm = [], []
    for index, record in enumerate(dataset.records):
        sample = dataset.read_sample(index)
        heights_mm = sample.body.heights_mm
        if record.grade == 0 or compute_zone_means(heights_mm / sample.expected_mm).min() > 0.85:
            half_mm = (heights_mm + heights_mm[::-1])[: MIDLINE + 1] / 2
            design.append([*compute_knot_weights(get_level_rank(record.level)), *(patients == record.patient)])
            sizes_mm.append([*half_mm.ravel(), sample.body.width_mm, sample.body.depth_mm])
    design = np.array(design, float)
    ridge = np.diag([0] * len(KNOT_RANKS) + [0.3] * len(patients))
    norms_mm = np.exp(np.linalg.solve(design.T @ design + ridge, design.T @ np.log(sizes_mm)))[: len(KNOT_RANKS)].round(
        1
    )
    return {
        "heights_mm": norms_mm[:, :-2].reshape(len(KNOT_RANKS), -1, len(SITE_FRACTIONS)).tolist(),
        "width_mm": norms_mm[:, -2].tolist(),
        "depth_mm": norms_mm[:, -1].tolist(),
    }


if __name__ == "__main__":
    NORMS_FILE.write_text(json.dumps(fit_norms(Dataset.open(sys.argv[1]))).replace("]], ", "]],\n") + "\n", "utf-8")
