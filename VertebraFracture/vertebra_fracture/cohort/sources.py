"""sources.json: everything that a study's results depend on. A study is screened again when it changes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core import read_json
from ..inputs import SOURCES_FILE_NAME
from ..pipeline import AnalysisOptions

FORMAT = 2
STORED_OPTIONS = ("report", "models", "dicom", "threshold", "anonymous", "recommendation")


@dataclass(frozen=True)
class BatchOptions(AnalysisOptions):
    """The options of `batch`."""

    report: bool = True  # write report.html
    models: bool = True  # write the 3D models
    dicom: bool = False  # write a SEG and an SR, which carry the patient's name and ID


def read_sources(study_directory: Path) -> dict[str, Any]:
    """Return the content of a study's sources.json, or an empty dict if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(read_json(study_directory / SOURCES_FILE_NAME))
    return {}


def restore_options(study_directory: Path, labels: str | None, options: BatchOptions) -> BatchOptions:
    """Return the options with which a study was screened. The model, device and segmenter are those of `options`."""
    sources = read_sources(study_directory)
    return replace(options, labels=labels, **{name: sources[name] for name in STORED_OPTIONS if name in sources})
