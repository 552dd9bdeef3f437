import nibabel

from vertebra_fracture import anatomy
from vertebra_fracture.inputs import make_synthetic_spine, read_vertebrae
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.levels import FOLD_COUNT


def test_command_trains_a_model_that_names_its_training_spine(tmp_path, capsys):
    spine = make_synthetic_spine(("T12", "L1", "L2"), spacing_mm=2.5)
    arguments = ["levels", str(tmp_path), "--output", str(tmp_path / "levels.safetensors"), "--variations", "60"]
    for index in range(FOLD_COUNT):
        if index == FOLD_COUNT - 1:
            assert main(arguments) == 2
            assert "at least 5 patients" in capsys.readouterr().err
        nibabel.save(nibabel.Nifti1Image(spine.voxels, spine.ijk_to_ras), tmp_path / f"sub-{index}_seg-vert_msk.nii.gz")
    assert main(arguments) == 0
    column = anatomy.build_column([anatomy.sample_cloud(mask.volume) for mask in read_vertebrae(spine, "verse")])
    evidence = anatomy.load_level_model(tmp_path / "levels.safetensors").predict(column)
    assert [estimate.level for estimate in anatomy.decode_levels(evidence)] == ["T12", "L1", "L2"]
