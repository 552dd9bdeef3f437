import pytest

from vertebra_fracture import InputError
from vertebra_fracture.inputs.discovery import discover_studies


def discover_files(directory, *files, excluded_directory=None):
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).touch()
    return [
        (
            study.name,
            study.patient,
            *(path and path.relative_to(directory).as_posix() for path in (study.mask, study.ct)),
        )
        for study in discover_studies(directory, excluded_directory).studies
    ]


def test_verse_layout(tmp_path):
    scans = {
        "sub-verse004": "verse004",
        "sub-verse400_split-verse090": "verse400",
        "sub-verse400_split-verse155": "verse400",
    }
    expected = [
        (
            scan,
            patient,
            f"01/derivatives/sub-{patient}/{scan}_seg-vert_msk.nii.gz",
            f"01/rawdata/sub-{patient}/{scan}_ct.nii.gz",
        )
        for scan, patient in scans.items()
    ]
    others = [
        f"01/derivatives/sub-verse004/sub-verse004_seg-{suffix}" for suffix in ("subreg_ctd.json", "subreg_msk.nii.gz")
    ]
    assert discover_files(tmp_path, *(file for study in expected for file in study[2:]), *others) == expected


def test_totalsegmentator_layout(tmp_path):
    files = ["s1/ct.nii.gz", "s1/segmentations/vertebrae_L1.nii.gz", "s1/segmentations/liver.nii.gz", "s2/ct.nii.gz"]
    files += ["s3/vertebrae_C3.nii.gz", "s3/liver.nii.gz", "s4/segmentations/liver.nii.gz", "meta.csv"]
    assert discover_files(tmp_path, *files) == [
        ("s1", "s1", "s1/segmentations", "s1/ct.nii.gz"),
        ("s2", "s2", None, "s2/ct.nii.gz"),
        ("s3", "s3", "s3", None),
        ("s4", "s4", "s4/segmentations", None),
    ]


@pytest.mark.parametrize(
    ("mask", "ct"),
    [
        ("a_seg.nii.gz", "a_ct.nii.gz"),
        ("a_mask.nrrd", "a.nii.gz"),
        ("a.seg.nrrd", "a.nrrd"),
        ("a/segmentation.nii.gz", "a/CT.nii.gz"),
        ("a/spine.nii.gz", "a/ct.nii.gz"),
        ("labelsTr/a.nii.gz", "imagesTr/a_0000.nii.gz"),
        ("masks/a.mha", "images/a.mha"),
        ("a.nii.gz", None),
    ],
)
def test_plain_layouts(tmp_path, mask, ct):
    assert discover_files(tmp_path, *filter(None, (mask, ct))) == [("a", "a", mask, ct)]


def test_patients_named_like_levels_are_patients(tmp_path):
    names = [study[0] for study in discover_files(tmp_path, "C1_seg.nii.gz", "s0001_seg.nii.gz", "S1_seg.nii.gz")]
    assert names == ["C1", "S1", "s0001"]


def test_duplicate_study_names_are_made_unique(tmp_path):
    actual = discover_files(
        tmp_path, "x/a.nii.gz", "y/a.nii.gz", "b_seg.nii.gz", "b_seg.nrrd", "z/L1.nii", "z/c_seg.nii"
    )
    assert [study[0] for study in actual] == ["b", "b_2", "c", "x_a", "y_a", "z"]


def test_hidden_files_symlink_cycles_and_output_directory_are_ignored(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    actual = discover_files(
        tmp_path, "a.nii", "._a.nii", "__MACOSX/b.nii", "out/c.nii", excluded_directory=tmp_path / "out"
    )
    assert actual == [("a", "a", "a.nii", None)]


def test_results_of_an_earlier_run_are_skipped(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/results.json").write_text('{"software": "vertebra-fracture 1", "files": ["sources.json"]}')
    masks = ["a/a_vertebrae.nii.gz", "a/mended_mask.nii.gz"]
    assert discover_files(tmp_path, "a/ct.nii.gz", *masks) == [("a", "a", None, "a/ct.nii.gz")]
    assert list(discover_studies(tmp_path).skipped) == [tmp_path / name for name in (*masks, "a/results.json")]


def test_no_studies(tmp_path):
    with pytest.raises(InputError, match="no studies found"):
        discover_files(tmp_path, "notes.txt")
    with pytest.raises(InputError, match="no such directory"):
        discover_studies(tmp_path / "absent")


@pytest.mark.parametrize(
    ("mask", "ct"),
    [
        ("labelsTr/spine_000{}.nii.gz", "imagesTr/spine_000{}_0000.nii.gz"),
        ("labels/spine_000{}.nii.gz", "images/spine_000{}.nii.gz"),
        ("spine_000{}.nii.gz", "spine_000{}_0000.nii.gz"),
        ("seg_00{}.nii.gz", "CT_00{}.nii.gz"),
        ("Mask{}.nrrd", "ct0{}.nrrd"),
        ("masks/p{}_seg_pre.nii", "images/p{}_ct_pre.nii"),
        ("p{}_vertebrae.nii.gz", "p{}_ct.nii.gz"),
        ("segmentation-{}.nii", "volume-{}.nii"),
    ],
)
def test_numbered_pairs(tmp_path, mask, ct):
    pairs = [(mask.format(number), ct.format(number)) for number in range(3)]
    assert [study[2:] for study in discover_files(tmp_path, *(file for pair in pairs for file in pair))] == pairs


def test_case_number_0000_is_not_a_ct(tmp_path):
    actual = discover_files(tmp_path, "spine_0000.nii", "spine_0001.nii")
    assert actual == [(f"spine_000{number}", f"spine_000{number}", f"spine_000{number}.nii", None) for number in (0, 1)]


@pytest.mark.parametrize("level_file", ["L1.nii.gz", "vertebrae_T12.nii.gz"])
def test_file_named_like_level_hides_no_study_and_skipped_files_are_listed(tmp_path, level_file):
    skipped_names = ["a_seg-subreg_msk.nii.gz", "liver.nii.gz", "notes.txt", "rib_left_3.nii.gz", "scans.zip"]
    studies = ["anna.nii.gz", "b.mhd", "liver_003.nii.gz"]
    actual = discover_files(tmp_path, level_file, "b.raw", *studies, *skipped_names)
    assert sorted(study[2] for study in actual) == [".", *studies]
    assert [path.name for path in discover_studies(tmp_path).skipped] == skipped_names
