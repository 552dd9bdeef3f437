"""Read all inputs of one study: its vertebra masks, its CT and their metadata."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core import Exam, InputError, Segmentation, VertebraMask, Volume
from .conventions import find_convention
from .default_header import CT_HEADER_WARNING, DEFAULT_HEADER_WARNING, is_default_affine
from .files import File
from .labelmap import Labels, extract_vertebrae
from .metadata import DicomIdentity, ImageMetadata, MissingSlices
from .reading import Source, get_file_name, load_ct, read_content, wrap_input_errors
from .segments import Segment


@dataclass(frozen=True, eq=False)
class Scan:
    """The inputs of one study: `masks`, a `ct`, or both."""

    masks: tuple[VertebraMask, ...] | None  # None if the input is a CT that has yet to be segmented
    ct: Volume | None = None  # with `masks`, missing slices are NaN
    warnings: tuple[str, ...] = ()
    series: tuple[File, ...] = ()  # the CT's DICOM files, if an SR and a SEG may reference them
    files: tuple[Path, ...] = ()  # every file that was read; no output may overwrite them
    exam: Exam = field(default_factory=Exam)
    missing: MissingSlices | None = None  # without `masks`: interpolated planes, where no body can be assessed
    segmenter: str | None = None  # the name of the segmenter, if `masks` were made from `ct`
    segmentation: Segmentation | None = None  # the segmenter's output

    def with_ct(self, ct: Volume, metadata: ImageMetadata) -> "Scan":
        """Return these masks with their CT, in which missing slices become NaN."""
        warnings = self.warnings + metadata.warnings
        if metadata.missing:
            ct = metadata.missing.fill_with_nan(ct)
            warnings = (*warnings[:-1], f"{warnings[-1]}; a body that they cross gets no density")
        exam = metadata.exam.fill_from(self.exam)
        return Scan(self.masks, ct, warnings, metadata.series, self.files + metadata.files, exam)


def read_study(image: Source, ct: Source | None = None, labels: Labels = None) -> Scan:
    """Read a mask and its optional CT, or a CT alone.

    Args:
        image: A segmentation or a CT.
        ct: The CT of the segmentation. If it is unreadable or of another scan, it is omitted with a warning.
        labels: A numbering convention or the path of a label table. If None, it is inferred.

    Raises:
        InputError: `image` is invalid, `ct` does not exist, or both are CTs.
    """
    if isinstance(ct, str | os.PathLike) and not os.path.lexists(ct):
        raise InputError(f"{os.fspath(ct)}: no such file or directory")
    with wrap_input_errors(image):
        content, metadata = read_content(image, only_vertebrae=True)
        masks = None
        if not isinstance(content, Volume):
            content, metadata = _restore_geometry(content, metadata, ct)
            masks = tuple(extract_vertebrae(content, labels, get_file_name(image), identify=True))
    table_files = (Path(labels),) if isinstance(labels, str | os.PathLike) and not find_convention(str(labels)) else ()
    scan = Scan(masks, None, metadata.warnings, files=(*metadata.files, *table_files), exam=metadata.exam)
    if not isinstance(content, Volume):
        return scan if ct is None else _attach_ct(scan, ct, metadata.identity)
    if ct is not None:
        raise InputError(f"{image}: this is a CT, and so must be given alone; beside a CT, the input must be the mask")
    return replace(scan, ct=content, series=metadata.series, missing=metadata.missing)


def _restore_geometry(
    segments: list[Segment], metadata: ImageMetadata, ct: Source | None
) -> tuple[list[Segment], ImageMetadata]:
    """Give segments that have the default affine that of `ct`, if it has the same shape. Warn in either case."""
    if not segments or not is_default_affine(segments[0].ijk_to_ras):
        return segments, metadata
    warning = DEFAULT_HEADER_WARNING
    with suppress(InputError), wrap_input_errors():  # `_attach_ct` reports an unreadable CT
        volume = None if ct is None else load_ct(ct)[0]
        if volume and volume.voxels.shape == metadata.shape and not is_default_affine(volume.ijk_to_ras):
            segments = [replace(segment, ijk_to_ras=volume.ijk_to_ras) for segment in segments]
            warning = CT_HEADER_WARNING
    return segments, replace(metadata, warnings=(*metadata.warnings, warning))


def _attach_ct(scan: Scan, ct: Source, mask_identity: DicomIdentity | None) -> Scan:
    ct_paths = (Path(ct),) if isinstance(ct, str | os.PathLike) else ()
    try:
        with wrap_input_errors():
            volume, metadata = load_ct(ct, scan.masks or (), mask_identity)
    except InputError as error:
        cause = str(error).replace(str(ct_paths[0]), "it") if ct_paths else error  # a path may contain a patient name
        warning = f"the CT was left out, so there is no density and no check for metal or cement: {cause}"
        return replace(scan, warnings=(*scan.warnings, warning), files=scan.files + ct_paths)
    return scan.with_ct(volume, metadata)
