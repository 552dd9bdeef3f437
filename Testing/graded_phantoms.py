"""Small graded data sets of synthetic spines, for the tests of preparation, evaluation and the study."""

import functools

import nibabel

from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.models.networks.grid import sample_intensity_patch
from vertebra_fracture.quality import measure_spine
from vertebra_fracture_train.data.dataset import Record, write_dataset

LEVELS = ("T12", "L1", "L2")
GRADES = (0, 3, 0)
MINIMAL_OPTIONS = ["--points", "64", "--size", "narrow", "--no-progress", "--device", "cpu"]
MINIMAL_OPTIONS += ["--pretrain-steps", "1", "--pretrain-batch-size", "2", "--fit-steps", "1", "--fit-batch-size", "2"]


@functools.cache
def create_spine(loss=0.5, spacing_mm=1.5):
    return make_synthetic_spine(LEVELS, {"L1": ("wedge", loss)}, spacing_mm)


def write_volume(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(volume.voxels, volume.ijk_to_ras).to_filename(path)


@functools.cache
def create_samples(loss=0.5, spacing_mm=1.5):
    vertebrae = measure_spine(read_vertebrae(create_spine(loss, spacing_mm), "verse")).vertebrae
    return tuple(vertebra.sample for vertebra in vertebrae)


@functools.cache
def create_patches():
    ct = make_synthetic_ct(create_spine())
    return tuple(sample_intensity_patch(ct, sample.body.frame) for sample in create_samples())


def create_entries(patient, split=None, spacing_mm=1.5, ct=False):
    """Return the entries of one scan, whose L1 is a grade 3 wedge."""
    return [
        (
            Record(f"{patient}-scan", patient, split, level, grade, "wedge" if grade else None),
            create_samples(0.5, spacing_mm)[i],
            create_patches()[i] if ct else None,
        )
        for i, (level, grade) in enumerate(zip(LEVELS, GRADES, strict=True))
    ]


def create_dataset(directory, patients, **options):
    """Write a data set with one scan per patient. `patients` maps each name to its split."""
    return write_dataset(
        directory, [entry for name, split in patients.items() for entry in create_entries(name, split, **options)]
    )
