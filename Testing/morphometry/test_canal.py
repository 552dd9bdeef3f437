import numpy as np
import pytest
from scipy import ndimage

from deformations import bend_spine, measure_findings, simulate_retropulsion, simulate_wedge
from mask_edits import load_verse, make_phantom, resample_masks
from shared_data import DATA, needs_data
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import get_phantom_heights
from vertebra_fracture.morphometry import alignment

LUMBAR = ("L1", "L2", "L3", "L4", "L5")
SPINES = [
    pytest.param(lambda: make_phantom(LUMBAR), id="phantom"),
    pytest.param(lambda: load_verse("014"), marks=needs_data),
]


def measure_bodies(masks):
    return {level: finding.body for level, finding in measure_findings(masks).items() if finding.body}


def test_canal_depth_and_wedge_angle_match_phantom():
    findings = measure_findings(make_phantom(L3=("wedge", 0.4)))
    heights = get_phantom_heights("L3", ("wedge", 0.4))
    assert findings["L3"].wedge_deg == pytest.approx(np.degrees((heights.posterior - heights.anterior) / 34), abs=3)
    volume = findings["L2"].mask.volume
    labels, count = ndimage.label(volume.voxels[len(volume.voxels) // 2])  # the body and the arch
    gap_mm = ndimage.distance_transform_edt(labels != 1)[labels == 2].min() - 1
    assert (count, findings["L2"].canal_mm) == (2, pytest.approx(gap_mm, abs=1))


def test_canal_requires_arch_and_retropulsion_requires_neighbors():
    findings = measure_findings([mask for mask in make_phantom(arches=False) if mask.level != "L3"])
    assert {(finding.canal_mm, finding.canal_narrowing) for finding in findings.values()} == {(None, None)}
    assert [level for level, finding in findings.items() if finding.retropulsion_mm is not None] == ["L1"]


@pytest.mark.parametrize("load_masks", SPINES)
def test_measures_simulated_retropulsion(load_masks):
    before, after = measure_findings(load_masks()), measure_findings(simulate_retropulsion(load_masks(), "L3", 5))
    assert max(finding.retropulsion_mm or 0 for finding in before.values()) < 2
    assert after["L3"].retropulsion_mm == pytest.approx(5, abs=1.5)
    assert before["L3"].canal_mm - after["L3"].canal_mm == pytest.approx(5, abs=1.5)
    assert after["L3"].canal_narrowing == pytest.approx(5 / before["L3"].canal_mm, abs=0.1)
    assert max(after[level].retropulsion_mm for level in ("L2", "L4")) < 2


@pytest.mark.parametrize("load_masks", SPINES)
def test_measures_simulated_wedge_angle(load_masks):
    masks, degrees = simulate_wedge(load_masks(), "L3", 15)
    assert degrees > 12
    assert measure_findings(masks)["L3"].wedge_deg - measure_findings(load_masks())["L3"].wedge_deg == pytest.approx(
        degrees, abs=3
    )


@pytest.mark.parametrize("load_masks", SPINES)
def test_measures_simulated_kyphosis(load_masks):
    before = measure_bodies(load_masks())
    after = measure_bodies(resample_masks(bend_spine(load_masks(), "L3", -before["L3"].frame.axes_ras[0], 12), 1.0))
    lordoses = [alignment.measure_lumbar_lordosis(bodies) for bodies in (before, after)]
    assert (lordoses[0].degrees - lordoses[1].degrees, lordoses[1].extent) == (
        pytest.approx(12, abs=3),
        "L1-L5, recumbent",
    )
    local = [alignment.measure_local_kyphosis(bodies, ["L3"]) for bodies in (before, after)]
    assert (local[1].degrees - local[0].degrees, local[1].upper, local[1].lower) == (
        pytest.approx(12, abs=3),
        "L2",
        "L4",
    )
    assert alignment.measure_thoracic_kyphosis(after) is None


@needs_data
def test_omits_canal_if_mask_includes_thecal_sac():
    findings = measure_findings(read_vertebrae(DATA / "formats/totalsegmentator-s0009/segmentations"))
    assert (findings["L1"].status, findings["L1"].canal_mm, findings["L1"].canal_narrowing) == ("assessed", None, None)


def test_measures_simulated_coronal_curve():
    assert alignment.measure_coronal_cobb(measure_bodies(make_phantom(LUMBAR))).degrees < 3
    curve = alignment.measure_coronal_cobb(
        measure_bodies(resample_masks(bend_spine(make_phantom(LUMBAR), "L3", (0, 1, 0), 14), 1.0))
    )
    assert curve.degrees == pytest.approx(14, abs=3)
    assert curve.upper <= "L3" < curve.lower
