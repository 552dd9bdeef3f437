import pytest

import graded_phantoms as phantoms


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_peer_measures_a_known_wedge_in_a_tight_crop(tmp_path):
    pytest.importorskip("totalsegmentator.spine_report", reason="TotalSegmentator's spine report is absent")
    from scipy import ndimage

    from benchmarks.peer import run_peer

    spine = phantoms.create_spine()
    phantoms.write_volume(spine.crop(ndimage.find_objects(spine.voxels.clip(0, 1))[0]), tmp_path / "mask.nii.gz")
    scores = run_peer(tmp_path / "mask.nii.gz", "verse").scores
    assert scores == {
        "T12": pytest.approx(0, abs=0.15),
        "L1": pytest.approx(0.4, abs=0.1),
        "L2": pytest.approx(0, abs=0.15),
    }
