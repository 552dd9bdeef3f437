"""Example studies for the tests of wording and outputs."""

from functools import cache

import vertebra_fracture
from digests import hash_file
from vertebra_fracture.cohort.listing import Cohort, CohortStudy
from vertebra_fracture.cohort.overview import write_overview
from vertebra_fracture.cohort.store import open_cohort
from vertebra_fracture.core.finding import Finding
from vertebra_fracture.core.finding_parts import Heights
from vertebra_fracture.core.study import ModelIdentity, Study
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs.results_directory import read_results, write_results

LEVELS = ("T11", "T12", "L1", "L2", "L3")


@cache
def get_phantom():
    """Return a label map with a wedge at L1, and its CT."""
    spine = make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.45)})
    return spine, make_synthetic_ct(spine)


@cache
def get_analyzed_phantom():
    return vertebra_fracture.analyze(*get_phantom(), labels="verse")


def create_finding(level, grade=0, **fields):
    """Return a finding without a mask or a body. With a `reason` it is not assessed."""
    if "reason" not in fields:
        fields = {
            "probability": (0.02, 0.2, 0.8, 0.98)[grade],
            "fractured": grade >= 2,
            "grade": grade,
            "shape": "wedge" if grade else None,
            "heights_mm": Heights(25.0 - 4 * grade, 24.0, 26.0),
            "height_loss": (0.02, 0.22, 0.3, 0.5)[grade],
            "lowest_height_mm": (24.5, 19.5, 17.5, 12.5)[grade],
            "reference_height_mm": 25.0,
        } | fields
    return Finding(level, (1.0, -40.2, 310.5)).with_values(**fields)


def create_study(*findings, **fields):
    return Study(findings, ModelIdentity("example", "0" * 64, 0.5), "cpu", **fields)


def create_cohort(directory, **grades):
    """Write a cohort from the model's grades of L1, L2... for each study. The initial is the patient."""
    for name, study_grades in grades.items():
        findings = [
            create_finding(f"L{number}", grade, mask_mm3=float(number)) for number, grade in enumerate(study_grades, 1)
        ]
        write_results(create_study(*findings), directory / name, report=False, models=False)
    return write_overview(Cohort(str(directory), tuple(CohortStudy(name, name[0]) for name in grades)))


def get_entry(directory, name):
    """Return the entry of the study `name` in the cohort in `directory`."""
    return next(study for study in open_cohort(directory).studies if study.name == name)


def grade_findings(cohort, name, *grades):
    """Return a study's findings with a reader's grades."""
    findings = read_results(f"{cohort.folder}/{name}").vertebrae
    return [finding.with_review(grade=grade) for finding, grade in zip(findings, grades, strict=True)]


def hash_directory(directory):
    """Return the digest of every file in a directory, including hidden ones."""
    return {path.relative_to(directory).as_posix(): path.is_file() and hash_file(path) for path in directory.rglob("*")}
