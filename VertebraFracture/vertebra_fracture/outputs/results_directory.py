"""Writing and reading a study's results directory."""

import importlib.util
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import inputs as input_files
from .. import outputs, quality
from ..core import MAX_JSON_BYTES, InputError, Study, Volume, read_limited_bytes
from ..inputs import RESULTS_FILE_NAME
from .file_set import FileSet, find_unused_path
from .results import strip_bodies, study_from_json, study_to_json
from .stored_surfaces import StoredSurfaces
from .tables import format_study_csv

RESULTS_FILE, TABLE_FILE, REPORT_FILE, MODELS_DIRECTORY = RESULTS_FILE_NAME, "results.csv", "report.html", "models"
REPAIRED_MASK_FILE = "repaired_mask.nii.gz"


def get_results_file_set(directory: Path, report: bool = True, inputs: Collection[Path] = ()) -> FileSet:
    """Return the file set that `write_results` replaces."""
    signatures = {TABLE_FILE: "level,status,reason,"} | (
        {REPORT_FILE: "Vertebral fracture report</title>"} if report else {}
    )
    return FileSet(directory, RESULTS_FILE, signatures, inputs)


def write_results(
    study: Study,
    folder: str | Path,
    ct: Volume | None = None,
    report: bool = True,
    models: bool = True,
    title: str = "",
    extras: Sequence[Callable[[Path], object]] = (),
    dicom: bool = False,
    renditions: bool = False,
) -> Study:
    """Replace the files of a previous run, all or none, and leave other files alone.

    Args:
        study: The findings. Reviews in the previous results are carried over to the same vertebrae.
        folder: The output directory.
        ct: The CT to show in the report.
        report: Whether to write report.html.
        models: Whether to write the meshes.
        title: The report's title.
        extras: Callbacks that write further files of the set into the directory that they are given.
        dicom: Whether to write a SEG and an SR, if the CT is a DICOM series.
        renditions: Whether to add key images and a PDF to them.

    Returns:
        The study as written, with carried-over reviews and any warnings about the outputs.

    Raises:
        InputError: A file that is not ours would be replaced.
        OutputError: Writing failed. The previous results are unchanged.
    """
    files = get_results_file_set(Path(folder), report, study.inputs)
    with files.open_staging() as staging:
        previous = _read_previous_results(files)
        study = study.with_reviews_from(previous) if previous else study
        if repaired := quality.build_repaired_segmentation(study):
            input_files.write_nifti(repaired.label_map, staging / REPAIRED_MASK_FILE, repaired.names)
        if models:
            study = _write_optional("the 3D models", study, staging, _write_models)
        if dicom and study.series:
            study = _write_optional("the DICOM SEG and SR", study, staging, _write_dicom)
        if renditions and (staging / outputs.dicom.SR_FILE).exists():
            study = _write_optional("the DICOM key images and PDF", study, staging, partial(_write_renditions, ct=ct))
        if report:
            study = _write_optional("the report", study, staging, partial(_write_report, ct=ct, title=title))
        (staging / TABLE_FILE).write_text(format_study_csv(study), encoding="utf-8")
        for write in extras:
            write(staging)
        keep = (
            [RESULTS_FILE]
            if RESULTS_FILE in files.read_index() and not (previous and study.contains_reviews_of(previous))
            else []
        )
        if keep:
            study = study.with_warnings("the earlier results.json is kept, since not all in it could be carried over")
        files.commit(staging, partial(study_to_json, study), keep)
    return study


def check_dicom_export(anonymous: bool) -> None:
    """Raise InputError if a requested DICOM export is impossible for every study."""
    if anonymous:
        raise InputError("--dicom and --anonymous exclude each other: DICOM files carry the patient's name and ID")
    if not importlib.util.find_spec("highdicom"):
        raise InputError("--dicom needs the Python package highdicom; install the `dicom` extra")


def delete_results(directory: Path) -> None:
    """Delete the files of the last run, and the directory if that empties it. Edited files are kept."""
    files = FileSet(directory, RESULTS_FILE, {})
    files.recover()
    if files.read_index():
        with files.open_staging() as staging:
            files.commit(staging, None)
    with suppress(OSError):
        directory.rmdir()


def anonymize_results(directory: Path) -> None:
    """Remove the patient's identity from stored results. The report and the DICOM files, which show it, are deleted."""
    study, names = read_results(directory), get_results_file_set(directory).read_index()

    def copy_models(staging: Path) -> None:
        for name in names:
            if Path(name).parent.name == MODELS_DIRECTORY and (directory / name).is_file():
                (staging / MODELS_DIRECTORY).mkdir(exist_ok=True)
                shutil.copyfile(directory / name, staging / name)

    write_results(study.anonymous(), directory, report=False, models=False, extras=[copy_models])


def list_unmanaged_results(directory: Path) -> list[Path]:
    """List the result files that no run replaces, so that they may still identify the patient after an anonymous one.

    These are edited files, which were kept under another name, and DICOM files that were exported separately.
    """
    patterns = "*_earlier*.*", "vertebrae_seg*.dcm", "findings_sr*.dcm", "dicom/*/findings_sr.dcm"
    return sorted({path for pattern in patterns for path in directory.glob(pattern)})


def read_results(directory: str | Path, *, needs_bodies: bool = True) -> Study:
    """Read the study in a results directory, without its masks. Its meshes are read on first use.

    If `needs_bodies` is false, reading is several times faster, and the findings may lack their `body`.
    """
    try:
        return _read_results_file(Path(directory) / RESULTS_FILE, needs_bodies)
    except InputError:  # another process may be replacing the files
        get_results_file_set(Path(directory)).recover()
        return _read_results_file(Path(directory) / RESULTS_FILE, needs_bodies)


def _read_results_file(path: Path, needs_bodies: bool = True) -> Study:
    try:
        text = read_limited_bytes(path, MAX_JSON_BYTES)
        study = study_from_json(text if needs_bodies else strip_bodies(text))
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from error
    if not (models := path.parent / MODELS_DIRECTORY).is_dir():
        return study
    vertebrae = (f if f.reason else replace(f, surfaces=StoredSurfaces(models, f.level)) for f in study.vertebrae)
    return replace(study, vertebrae=tuple(vertebrae))


def find_unused_mask_path(directory: Path, stem: str) -> Path:
    """Return a new path for a segmentation. An existing one may have been edited, so it is never replaced."""
    return find_unused_path(directory / f"{stem}_vertebrae.nii.gz")


def _read_previous_results(files: FileSet) -> Study | None:
    try:
        return _read_results_file(files.directory / RESULTS_FILE)
    except InputError:
        return None


def _write_optional(name: str, study: Study, staging: Path, write: Callable[[Study, Path], object]) -> Study:
    """Run one export. If it fails, remove its files and add a warning; a disk failure is raised instead."""
    existing_paths = set(staging.iterdir())
    try:
        write(study, staging)
    except Exception as error:
        if (
            isinstance(cause := error.__cause__ or error, OSError)
            and cause.errno
            and not _is_read_error(cause, staging)
        ):
            raise cause from None
        for path in set(staging.iterdir()) - existing_paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return study.with_warnings(f"left out {name}: {error if isinstance(error, InputError) else repr(error)}")
    return study


def _is_read_error(error: OSError, staging: Path) -> bool:
    return error.filename is not None and not Path(error.filename).is_relative_to(staging)


def _write_models(study: Study, staging: Path) -> None:
    outputs.write_model_files(study, staging / MODELS_DIRECTORY)


def _write_dicom(study: Study, staging: Path) -> None:
    outputs.dicom.write_dicom(study, study.series, staging)


def _write_renditions(study: Study, staging: Path, ct: Volume | None) -> None:
    outputs.dicom.write_renditions(study, ct, staging / outputs.dicom.SR_FILE)


def _write_report(study: Study, staging: Path, ct: Volume | None, title: str) -> None:
    (staging / REPORT_FILE).write_text(outputs.render_report(study, ct, title), encoding="utf-8", errors="replace")
