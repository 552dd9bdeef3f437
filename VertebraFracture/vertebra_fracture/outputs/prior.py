"""Reading a results directory as the prior scan."""

from dataclasses import replace
from pathlib import Path

from ..core import Finding, InputError, Study
from ..morphometry import encode_arch
from .results_directory import read_results


def read_prior_results(directory: str | Path) -> Study:
    """Read a study for comparison. Release 0.1.0 stored no arch descriptors, so they are computed from its meshes."""
    study = read_results(directory)
    return replace(study, vertebrae=tuple(map(_restore_arch, study.vertebrae)))


def _restore_arch(finding: Finding) -> Finding:
    if finding.slice_mm or not (finding.body and finding.surfaces):
        return finding
    try:
        points_mm = finding.body.frame.to_local(finding.surfaces.points_ras)
    except InputError:  # the bodies can still be compared
        return finding
    return finding.with_values(arch=encode_arch(points_mm, finding.body))
