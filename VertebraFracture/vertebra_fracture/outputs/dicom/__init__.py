"""A study as a DICOM SEG, a TID 1500 structured report, key images and a PDF, in the CT's own DICOM study.

Needs highdicom. Equal findings on the same series get equal UIDs.
"""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

from ...core import InputError, Study, Volume, import_on_use, pause_garbage_collection, write_atomically
from ...inputs import File
from ..file_set import find_unused_path
from .identity import SOFTWARE

__all__ = ["SEG_FILE", "SOFTWARE", "SR_FILE", "write_dicom", "write_renditions"]

SEG_FILE, SR_FILE = "vertebrae_seg.dcm", "findings_sr.dcm"
_KEY_IMAGE_FILE, _PDF_FILE = "key_image_{:02}.dcm", "report_pdf.dcm"


@pause_garbage_collection()  # pydicom creates many small objects
def write_dicom(study: Study, series_files: Sequence[str | File], folder: str | Path) -> tuple[Path, Path]:
    """Write a SEG and an SR that refers to it.

    Args:
        study: The findings, with their masks.
        series_files: The files of the CT series.
        folder: The output directory. Existing files are kept, and the new ones are numbered.

    Returns:
        The paths of the SEG and the SR.

    Raises:
        InputError: The masks may be of another scan, the series cannot be referenced, or highdicom is missing.
    """
    if study.is_of_another_ct:
        raise InputError("the CT may be another scan than the masks', so no DICOM is written onto it")
    segmentation = import_on_use(f"{__package__}.segmentation", extra="dicom")
    structured_report = import_on_use(f"{__package__}.structured_report", extra="dicom")
    encoded = io.BytesIO(), io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote the patient's name
            series = segmentation.read_source_series(
                [Path(file) if isinstance(file, str) else file for file in series_files]
            )
            seg = segmentation.create_segmentation(study, series)
            report = structured_report.create_structured_report(study, seg, segmentation.prepare_headers(series))
            for instance, file in zip((seg, report), encoded, strict=True):
                instance.SpecificCharacterSet = segmentation.UTF_8
                instance.save_as(file)
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # highdicom raises any of these
        raise InputError(f"cannot export DICOM for this series: {error}") from error
    paths = find_unused_path(Path(folder) / SEG_FILE), find_unused_path(Path(folder) / SR_FILE)
    with write_atomically(paths[1]) as sr_path, write_atomically(paths[0]) as seg_path:
        seg_path.write_bytes(encoded[0].getbuffer())
        sr_path.write_bytes(encoded[1].getbuffer())
    return paths


def write_renditions(study: Study, ct: Volume | None, sr_path: Path) -> list[Path]:
    """Write key images as secondary captures, and the report as an encapsulated PDF, beside an SR of `write_dicom`.

    Args:
        study: The findings, with their masks.
        ct: The CT to show under the masks.
        sr_path: The SR of `study`, which supplies the patient and the DICOM study.
    """
    renditions = import_on_use(f"{__package__}.renditions", extra="dicom")
    with warnings.catch_warnings(action="ignore"):  # they quote the patient's name
        captures, document = renditions.create_renditions(study, ct, import_on_use("pydicom").dcmread(sr_path))
        instances = {_KEY_IMAGE_FILE.format(capture.InstanceNumber): capture for capture in captures}
        paths = []
        for name, instance in (instances | {_PDF_FILE: document}).items():
            paths.append(find_unused_path(sr_path.with_name(name)))
            with write_atomically(paths[-1]) as temporary_path:
                instance.save_as(temporary_path, enforce_file_format=True)
    return paths
