"""The default model reconstructs unseen patients."""

import numpy as np
import pytest

from shared_data import DATA, needs_data
from vertebra_fracture import analyze
from vertebra_fracture_train.evaluation.reconstruction import compute_symmetric_distance_mm

pytestmark = needs_data


@pytest.fixture(scope="module")
def assessed():
    study = analyze(DATA / "check/verse024_seg.nii.gz", labels="verse")
    return {finding.level: finding for finding in study.vertebrae if finding.surfaces}


def test_key_points_lie_on_the_true_surface(assessed):
    surfaces = [finding.surfaces for finding in assessed.values()]
    assert (
        np.mean([compute_symmetric_distance_mm(surface.key_points_ras, surface.points_ras) for surface in surfaces])
        < 1.2
    )


def test_a_collapsed_body_is_reconstructed_at_its_true_height(assessed):
    def measure_middle_height_mm(finding, points_ras):
        points_mm = finding.body.frame.to_local(points_ras)
        levels_mm = points_mm[np.hypot(points_mm[:, 0], points_mm[:, 1]) < 7, 2]
        return levels_mm[levels_mm > 0].mean() - levels_mm[levels_mm < 0].mean()

    reconstructed = {
        level: measure_middle_height_mm(finding, finding.surfaces.key_points_ras) for level, finding in assessed.items()
    }
    expected = {
        level: measure_middle_height_mm(finding, finding.surfaces.points_ras) for level, finding in assessed.items()
    }
    assert reconstructed == pytest.approx(expected, abs=1.5)
    assert reconstructed["L1"] < 0.75 * reconstructed["L2"]
