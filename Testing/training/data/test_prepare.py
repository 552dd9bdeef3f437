import numpy as np
import pytest

import graded_phantoms as phantoms
from shared_data import DATA, needs_data
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.data import reasons
from vertebra_fracture_train.data.dataset import Dataset


@pytest.fixture
def run_prepare(tmp_path, capsys):
    def run_command(*arguments, status=0):
        assert main(["prepare", *map(str, arguments), "--output", str(tmp_path / "out")]) == status
        captured = capsys.readouterr()
        return captured.err if status else (Dataset.open(tmp_path / "out"), captured.out)

    return run_command


def write_table(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_verse_as_it_is_distributed(tmp_path, run_prepare):
    for split, subject, scan in [("training", "sub-verse400", "_split-verse090"), ("test", "sub-verse012", "")]:
        root = tmp_path / "verse" / f"dataset-verse19{split}"
        phantoms.write_volume(
            phantoms.create_spine(), root / "derivatives" / subject / f"{subject}{scan}_seg-vert_msk.nii.gz"
        )
        phantoms.write_volume(
            make_synthetic_ct(phantoms.create_spine()), root / "rawdata" / subject / f"{subject}{scan}_ct.nii.gz"
        )
        (root / "derivatives" / subject / f"{subject}{scan}_seg-subreg_ctd.json").write_text("[]")
    grades = write_table(tmp_path / "g.csv", "verse_ID,subject_ID,L1_fx-g,L1_fx-s\n90,400,3,1\n")
    dataset, _ = run_prepare(tmp_path / "verse", "--grades", grades, "--intensities")
    assert {
        (record.scan, record.patient, record.split, record.grade, record.shape)
        for record in dataset.records
        if record.level == "L1"
    } == {("verse090", "verse400", "train", 3, "wedge"), ("verse012", "verse012", "test", None, None)}
    (stored,) = [i for i in range(len(dataset)) if dataset.has_intensities(i)]
    assert dataset.records[stored].grade == 3
    assert dataset.read_intensities(stored).sample(
        dataset.read_sample(stored).body.frame.center_ras[None]
    ) == pytest.approx(140, abs=80)


def test_totalsegmentator_as_it_is_distributed(tmp_path, run_prepare):
    spine, subject = phantoms.create_spine(), tmp_path / "total" / "s0001"
    for name, number in {
        "vertebrae_T12": 19,
        "vertebrae_L1": 20,
        "vertebrae_L2": 21,
        "vertebrae_L5": 99,
        "liver": 19,
    }.items():
        mask = Volume((spine.voxels == number).astype(np.uint8), spine.ijk_to_ras)
        phantoms.write_volume(mask, subject / "segmentations" / f"{name}.nii.gz")
    phantoms.write_volume(make_synthetic_ct(spine), subject / "ct.nii.gz")
    write_table(subject.parent / "meta.csv", "image_id;split\ns0001;train\n")
    dataset, _ = run_prepare(subject.parent)
    assert [(record.scan, record.level, record.reason) for record in dataset.records] == [
        ("s0001", level, None) for level in phantoms.LEVELS
    ]


def test_a_plain_directory_and_the_report_of_dropped_inputs(tmp_path, run_prepare):
    directory = tmp_path / "masks é"
    spine = make_synthetic_spine(("T12", "L1", "L2", "L3"), {}, 1.5)
    phantoms.write_volume(Volume(spine.voxels * (spine.voxels != 20), spine.ijk_to_ras), directory / "Ann_seg.nii.gz")
    (directory / "broken.nii.gz").write_text("not an image")
    (directory / "old.nii.bak").touch()
    rows = ["T12,0", "L1,3", "L2,x", "L5,2"]
    write_table(
        directory / "grades.csv", "file,level,grade\nbob,L1,0\n" + "".join(f"ann_seg.nii.gz,{row}\n" for row in rows)
    )
    dataset, report = run_prepare(directory, "--labels", "verse")
    assert {record.level: (record.grade, record.reason) for record in dataset.records} == {
        "T12": (0, None),
        "L1": (3, reasons.MISSING_FROM_MASK),
        "L2": (None, reasons.FOREIGN_MATERIAL),
        "L3": (None, None),
        "L5": (2, reasons.BEYOND_MASK),
    }
    lines = ["Kept 2 vertebrae of 1 scan", "skips this level: ann L1 (grade 3)", "  broken: ", "not found: bob"]
    for line in [*lines, "Skipped 1 files", "old.nii.bak"]:
        assert line in report
        assert line in (dataset.directory / "prepared.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("files", "rows", "cause"),
    [
        (["a", "b"], "a,p,train,L1,0\nb,P,test,L1,0", "patient p is in two splits"),
        (["a"], "a,p,train,L1,0\nb,p,test,L1,0", "patient p is in two splits"),
        (["train/a", "test/a"], None, "patient a is in two splits"),
        (["train/sub-verse400_split-verse090", "test/sub-verse400_split-verse155"], None, "verse400 is in two splits"),
        (["one/verse004", "two/sub-verse004"], None, "are both the scan verse004"),
        (["a"], "b,p,train,L1,0", "names none of the scans. It has b; the directories have a"),
        (["a"], None, "none of the 1 scans has a vertebra that can be assessed. a: "),
    ],
)
def test_an_input_error_preserves_the_existing_data_set(tmp_path, run_prepare, files, rows, cause):
    earlier = phantoms.create_dataset(tmp_path / "out", {"earlier": None})
    for name in files:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / f"{name}.nii.gz").write_text("not an image")
    if rows:
        write_table(tmp_path / "in" / "grades.csv", "scan,patient,split,level,grade\n" + rows)
    assert cause in run_prepare(tmp_path / "in", status=2)
    assert Dataset.open(tmp_path / "out").identity == earlier.identity


def test_a_wrong_convention_is_refused_before_any_scan_is_read(tmp_path, run_prepare):
    phantoms.write_volume(phantoms.create_spine(), tmp_path / "in" / "a.nii.gz")
    message = run_prepare(tmp_path / "in", "--labels", "verses", status=2)
    assert "verses" in message
    assert "none of the" not in message


@needs_data
def test_real_scans_with_the_published_spreadsheet(tmp_path, run_prepare):
    (tmp_path / "in").mkdir()
    for source in ["verse/sub-verse004_seg-vert_msk.nii.gz", "verse/sub-verse012_seg-vert_msk.nii.gz"]:
        (tmp_path / "in" / source.removeprefix("verse/")).symlink_to(DATA / "train" / source)
    dataset, _ = run_prepare(tmp_path / "in", "--grades", DATA / "ryai190138_appendixe1.xlsx")
    fractures = {
        (record.scan, record.split, record.level, record.grade)
        for record in dataset.select_assessed().records
        if record.grade in (2, 3)
    }
    assert fractures == {
        ("verse004", "train", "T9", 2),
        ("verse004", "train", "T10", 2),
        ("verse004", "train", "L1", 3),
        ("verse012", "test", "L1", 3),
    }
