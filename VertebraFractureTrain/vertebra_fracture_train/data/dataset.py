"""A prepared data set: one record per vertebra, with its sample memory-mapped from disk."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from vertebra_fracture import morphometry
from vertebra_fracture.core import (
    SECTION_FRACTIONS,
    SITE_FRACTIONS,
    Body,
    Frame,
    InputError,
    Shape,
    Volume,
    read_json,
    write_atomically,
)
from vertebra_fracture.models import PATCH_SHAPE, create_patch_volume
from vertebra_fracture.morphometry import NEIGHBORS_PER_SIDE, Sample, attach_neighbors

from .mapped_rows import MappedRows

DATASET_FORMAT_VERSION = 3  # format 1 has no fingerprints, and formats 1 and 2 have no scores
INDEX_FILE_NAME = "dataset.json"
_GRID_SHAPE = (len(SECTION_FRACTIONS), len(SITE_FRACTIONS))
_BODY_DTYPE = np.dtype(
    [
        ("center_ras", "<f8", (3,)),
        ("axes_ras", "<f8", (3, 3)),
        ("upper_mm", "<f8", (*_GRID_SHAPE, 3)),
        ("lower_mm", "<f8", (*_GRID_SHAPE, 3)),
        ("expected_mm", "<f8", _GRID_SHAPE),
        ("width_mm", "<f8"),
        ("depth_mm", "<f8"),
        ("has_arch", "?"),
        ("slice_mm", "<f8"),
        ("first_point", "<i8"),
        ("point_count", "<i8"),
        ("patch", "<i8"),  # -1: no CT
    ]
)
_ARRAY_DTYPES = {
    "bodies": _BODY_DTYPE,
    "points": np.dtype(("<f4", (3,))),
    "patches": np.dtype(("<i2", PATCH_SHAPE)),
    "scores": np.dtype("<f8"),  # each body's collapse score, or NaN
}


@dataclass(frozen=True)
class Record:
    """The identity and the label of a vertebra. The class and field names are part of stored run fingerprints."""

    scan: str
    patient: str
    split: str | None
    level: str
    grade: int | None = None  # Genant; None is ungraded, which does not mean healthy
    shape: Shape | None = None
    reason: str | None = None  # why the vertebra has no sample
    fingerprint: str | None = None  # of the mask's voxels; identifies a model's training patients


DatasetEntry = tuple[Record, Sample | None, np.ndarray | None]  # the array is from sample_intensity_patch


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A selection of the records in a data set's directory. Indices refer to `records`."""

    directory: Path
    identity: str  # a hash of the directory's contents
    records: tuple[Record, ...]
    _rows: tuple[int, ...]  # each record's row among the bodies; -1 if it has a reason
    _arrays: dict[str, MappedRows]
    _row_records: tuple[Record, ...]  # the record of each row, including those filtered out

    @classmethod
    def open(cls, directory: Path | str) -> "Dataset":
        """Open a prepared data set.

        Raises:
            InputError: `directory` has no data set, or a damaged one, or one from a newer release.
        """
        directory = Path(directory)
        if not (directory / INDEX_FILE_NAME).is_file():
            raise InputError(f"{directory} is not a data set: it has no {INDEX_FILE_NAME}. Make one with `prepare`")
        try:
            index = read_json(directory / INDEX_FILE_NAME)
            _validate_versions(index, directory)
            records = tuple(Record(**fields) for fields in index["records"])
            stem, lengths = index["stem"], index["lengths"]
            paths = {name: _get_array_path(directory, stem, name) for name in lengths}
            arrays = {name: MappedRows(path, _ARRAY_DTYPES[name], lengths[name]) for name, path in paths.items()}
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"the data set {directory} is damaged ({error}). Prepare it again") from error
        assessed = np.array([record.reason is None for record in records], bool)
        rows = np.where(assessed, np.cumsum(assessed) - 1, -1)
        measured = tuple(record for record in records if record.reason is None)
        return cls(directory, index["identity"], records, tuple(rows.tolist()), arrays, measured)

    def __len__(self) -> int:
        return len(self.records)

    def filter_records(self, predicate: Callable[[Record], bool]) -> "Dataset":
        """Return the subset whose records satisfy `predicate`."""
        indices = [i for i, record in enumerate(self.records) if predicate(record)]
        records, rows = tuple(self.records[i] for i in indices), tuple(self._rows[i] for i in indices)
        return replace(self, records=records, _rows=rows)

    def select_assessed(self) -> "Dataset":
        """Return the subset whose records have a sample."""
        return self.filter_records(lambda record: record.reason is None)

    @property
    def patients(self) -> frozenset[str]:
        return frozenset(record.patient for record in self.records)

    @property
    def scans(self) -> frozenset[str]:
        return frozenset(record.scan for record in self.records)

    def read_sample(self, index: int) -> Sample:
        """Return a record's sample with its neighbors in the scan, as in analysis, even if they are filtered out."""
        body_row, center, row_records = self._read_body_row(index), self._rows[index], self._row_records
        nearby_rows = range(len(row_records))[max(center - NEIGHBORS_PER_SIDE, 0) : center + NEIGHBORS_PER_SIDE + 1]
        rows = [row for row in nearby_rows if _get_scan_key(row_records[row]) == _get_scan_key(row_records[center])]
        sample = attach_neighbors([self._map_sample(row) for row in rows], rows.index(center))
        points_mm = self._arrays["points"].read_rows(body_row["first_point"], body_row["point_count"])
        return replace(sample, points_mm=points_mm)

    def has_intensities(self, index: int) -> bool:
        """Return whether a CT patch is stored for the record."""
        return self.records[index].reason is None and bool(self._read_body_row(index)["patch"] >= 0)

    def read_intensities(self, index: int) -> Volume | None:
        """Return the record's CT patch as a volume in RAS, which can replace the whole CT, or None."""
        if not self.has_intensities(index):
            return None
        row = self._read_body_row(index)
        return create_patch_volume(self._arrays["patches"].read_rows(row["patch"])[0], _decode_frame(row))

    def _map_sample(self, row_index: int) -> Sample:
        """Return the sample of a row without neighbors. Its points are memory-mapped, not read."""
        row = self._arrays["bodies"].view_rows(row_index)[0]
        upper_mm, lower_mm = np.array(row["upper_mm"]), np.array(row["lower_mm"])
        body = Body(_decode_frame(row), upper_mm, lower_mm, float(row["width_mm"]), float(row["depth_mm"]))
        points_mm = self._arrays["points"].view_rows(row["first_point"], row["point_count"])
        expected_mm, has_arch, slice_mm = np.array(row["expected_mm"]), bool(row["has_arch"]), float(row["slice_mm"])
        stored_score = self._arrays["scores"].view_rows(row_index)[0] if "scores" in self._arrays else np.nan
        score = None if np.isnan(stored_score) else float(stored_score)
        return Sample(self._row_records[row_index].level, body, points_mm, expected_mm, has_arch, slice_mm, score)

    def _read_body_row(self, index: int) -> np.void:
        if self._rows[index] < 0:
            raise LookupError(f"{self.records[index]} has no sample")
        return self._arrays["bodies"].read_rows(self._rows[index])[0]


def write_dataset(directory: Path, entries: Iterable[DatasetEntry]) -> Dataset:
    """Stream `entries` to `directory`. An existing data set stays intact until its index is replaced atomically.

    Raises:
        InputError: `directory` has another program's dataset.json.
    """
    _validate_existing_index(directory / INDEX_FILE_NAME)
    stem, digest, lengths, records = uuid4().hex[:12], hashlib.sha256(), dict.fromkeys(_ARRAY_DTYPES, 0), []

    def append_rows(name: str, rows: np.ndarray) -> None:
        content = np.ascontiguousarray(rows, _ARRAY_DTYPES[name].base).tobytes()
        with _get_array_path(directory, stem, name).open("ab") as file:
            file.write(content)
        digest.update(content)
        lengths[name] += len(rows)

    try:
        with write_atomically(directory / INDEX_FILE_NAME) as temporary_path:
            for record, sample, patch in entries:
                records.append(asdict(record))
                if record.reason is None:
                    assert sample is not None
                    patch_index = -1 if patch is None else lengths["patches"]
                    append_rows("bodies", _encode_body_row(sample, lengths["points"], patch_index))
                    append_rows("points", sample.points_mm)
                    append_rows("scores", np.array([sample.collapse_score], float))
                    if patch is not None:
                        append_rows("patches", patch[None])
            digest.update(json.dumps(records).encode())
            index = {"format": DATASET_FORMAT_VERSION, "preprocessing": morphometry.PREPROCESSING_VERSION}
            contents = {"identity": digest.hexdigest(), "stem": stem, "lengths": lengths, "records": records}
            temporary_path.write_text(json.dumps(index | contents), "utf-8")
    except BaseException:
        _delete_arrays(directory, lambda file_stem: file_stem == stem)
        raise
    _delete_arrays(directory, lambda file_stem: file_stem != stem)
    return Dataset.open(directory)


def _validate_existing_index(path: Path) -> None:
    """Raise InputError if `path` is another program's file. nnU-Net uses the same file name."""
    with suppress(OSError):
        if not path.read_bytes().startswith(b'{"format"'):
            raise InputError(f"{path} was not made by `prepare`, and would be replaced. Choose another --output")


def _validate_versions(index: dict[str, Any], directory: Path) -> None:
    if index["format"] > DATASET_FORMAT_VERSION:
        raise InputError(
            f"the data set {directory} has format {index['format']}, newer than this version's {DATASET_FORMAT_VERSION}"
        )
    if index["preprocessing"] > morphometry.PREPROCESSING_VERSION:
        raise InputError(
            f"the data set {directory} was made with preprocessing {index['preprocessing']}, "
            f"and this version has {morphometry.PREPROCESSING_VERSION}. Prepare it again, or update VertebraFracture"
        )


def _get_scan_key(record: Record) -> tuple[str, str]:
    return record.patient, record.scan


def _get_array_path(directory: Path, stem: str, name: str) -> Path:
    return directory / f"{stem}.{name}.bin"


def _delete_arrays(directory: Path, should_delete: Callable[[str], bool]) -> None:
    for name in _ARRAY_DTYPES:
        for path in directory.glob(f"{'[0-9a-f]' * 12}.{name}.bin"):
            if should_delete(path.name.partition(".")[0]):
                path.unlink()


def _decode_frame(row: np.void) -> Frame:
    return Frame(np.array(row["center_ras"]), np.array(row["axes_ras"]))


def _encode_body_row(sample: Sample, first_point: int, patch: int) -> np.ndarray:
    body = sample.body
    grids = (body.frame.center_ras, body.frame.axes_ras, body.upper_mm, body.lower_mm, sample.expected_mm)
    scalars = (body.width_mm, body.depth_mm, sample.has_arch, sample.slice_mm)
    return np.array([(*grids, *scalars, first_point, len(sample.points_mm), patch)], _BODY_DTYPE)
