import json
import mmap
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import graded_phantoms as phantoms
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.models.networks.grid import sample_intensity_patch
from vertebra_fracture.morphometry.sample import link_samples
from vertebra_fracture_train.data.dataset import INDEX_FILE_NAME, Dataset, Record, write_dataset
from vertebra_fracture_train.data.splits import exclude_patients, select_splits, split_into_folds


def flatten_fields(value):
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in flatten_fields(part)]
    if not is_dataclass(value):
        return [value]
    return [leaf for field in fields(value) for leaf in flatten_fields(getattr(value, field.name))]


def test_samples_round_trip_exactly(tmp_path):
    entries = [
        (Record("a", "a", None, "C7", reason="cervical"), None, None),
        *phantoms.create_entries("a"),
        *phantoms.create_entries("b", ct=True),
    ]
    dataset = write_dataset(tmp_path, entries)
    assert dataset.records == tuple(entry[0] for entry in entries)
    with pytest.raises(LookupError):
        dataset.read_sample(0)
    fractures = dataset.filter_records(lambda record: record.grade == 3)
    expected_sample = link_samples([replace(sample, above=(), below=()) for sample in phantoms.create_samples()])[1]
    for stored, original in zip(flatten_fields(fractures.read_sample(1)), flatten_fields(expected_sample), strict=True):
        np.testing.assert_array_equal(stored, original)
    assert fractures.read_intensities(0) is None
    resampled = sample_intensity_patch(fractures.read_intensities(1), fractures.read_sample(1).body.frame)
    np.testing.assert_array_equal(resampled, phantoms.create_patches()[1])


def test_identity_follows_the_contents(tmp_path):
    first, same = (phantoms.create_dataset(tmp_path / name, {"a": None}) for name in "12")
    assert (
        first.identity == same.identity != phantoms.create_dataset(tmp_path / "3", {"a": None}, spacing_mm=2.0).identity
    )


def test_overwriting_is_atomic(tmp_path):
    (tmp_path / "mine.points.bin").write_text("the user's")
    phantoms.create_dataset(tmp_path, {"a": None})
    before = sorted(tmp_path.iterdir())

    def generate_then_interrupt():
        yield from phantoms.create_entries("b")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_dataset(tmp_path, generate_then_interrupt())
    assert sorted(tmp_path.iterdir()) == before
    assert Dataset.open(tmp_path).patients == {"a"}
    assert phantoms.create_dataset(tmp_path, {"c": None}).patients == {"c"}
    assert len(list(tmp_path.iterdir())) == len(before)
    assert (tmp_path / "mine.points.bin").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 99}, "format 99, newer"), ({"preprocessing": 99}, "Prepare it again"), ({"records": 3}, "damaged")],
)
def test_another_version_is_refused(tmp_path, change, cause):
    phantoms.create_dataset(tmp_path, {"a": None})
    (tmp_path / INDEX_FILE_NAME).write_text(json.dumps(json.loads((tmp_path / INDEX_FILE_NAME).read_text()) | change))
    with pytest.raises(InputError, match=cause):
        Dataset.open(tmp_path)


def test_a_truncated_file_and_a_wrong_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="not a data set"):
        Dataset.open(tmp_path)
    phantoms.create_dataset(tmp_path, {"a": None})
    next(tmp_path.glob("*.points.bin")).write_bytes(b"\0" * 120)
    with pytest.raises(InputError, match="damaged"):
        Dataset.open(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident memory from /proc")
def test_memory_does_not_grow_with_the_data_set(tmp_path):
    """120 MB are written, opened and read. Mapped pages count too."""
    record, sample, _ = phantoms.create_entries("a")[0]
    sample, resident = replace(sample, points_mm=np.ones((20_000, 3), np.float32)), []

    def record_memory(items):
        for item in items:
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
            yield item

    dataset = write_dataset(
        tmp_path, record_memory((record, replace(sample, points_mm=sample.points_mm + i), None) for i in range(500))
    )
    assert [dataset.read_sample(i).points_mm.mean(dtype=float) for i in record_memory(range(500))] == list(
        range(1, 501)
    )
    assert max(resident) - resident[0] < 30e6


def test_folds_test_each_patient_once_and_balance_the_fractures(tmp_path):
    entries = [entry for name in "abcdef" for entry in phantoms.create_entries(name)]
    entries += [(replace(record, scan="again"), *rest) for record, *rest in phantoms.create_entries("a")]
    entries += [(replace(record, grade=None), *rest) for record, *rest in phantoms.create_entries("ungraded")]
    dataset = write_dataset(tmp_path, entries)
    partitions = split_into_folds(dataset, 3)
    assert sorted(name for part in partitions for name in part.test.patients) == sorted(dataset.patients)
    assert all(part.train.patients == dataset.patients - part.test.patients for part in partitions)
    assert sorted(sum(record.grade == 3 for record in part.test.records) for part in partitions) == [2, 2, 3]
    assert exclude_patients(dataset, {"b"}, {"again"}).patients == dataset.patients - {"a", "b"}
    with pytest.raises(InputError, match="graded patients, 6, not 7"):
        split_into_folds(dataset, 7)


def test_splits_are_used_only_when_named(tmp_path):
    dataset = phantoms.create_dataset(tmp_path, {"a": "train", "b": "test", "c": None})
    assert select_splits(dataset, None).patients == {"a", "b", "c"}
    assert select_splits(dataset, ["Training"]).patients == {"a"}
    with pytest.raises(InputError, match="no split 'validation'"):
        select_splits(dataset, ["val"])


def test_another_programs_dataset_json_is_not_replaced(tmp_path):
    (tmp_path / "dataset.json").write_text('{"labels": {"L1": 1}}')
    with pytest.raises(InputError, match="not made by `prepare`"):
        write_dataset(tmp_path, [])
    assert (tmp_path / "dataset.json").read_text() == '{"labels": {"L1": 1}}'
