"""A fake of Slicer's DICOM database, and CT nodes as the DICOM module creates them."""

from types import SimpleNamespace

import pydicom
import slicer

from input_files import write_series

from . import files


def add_dicom_ct(ct, directory, monkeypatch, **tags):
    """Write `ct` as a series in `directory`, and add its node."""
    write_series(ct, directory, **tags)
    return add_series_node(ct, directory, monkeypatch)


def add_series_node(ct, directory, monkeypatch):
    """Add a node with the voxels of `ct`. It lists the series' instance UIDs, which the database maps to files."""
    new_files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in directory.iterdir()}
    paths_by_uid = getattr(getattr(slicer, "dicomDatabase", None), "paths_by_uid", {}) | new_files
    database = SimpleNamespace(
        paths_by_uid=paths_by_uid,
        isOpen=True,
        fileForInstance=lambda uid: paths_by_uid.get(uid, ""),
        instanceValue=lambda uid, tag: str(pydicom.dcmread(paths_by_uid[uid])[int(tag.replace(",", ""), 16)].value),
    )
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    node = files.add_volume(ct, "CT <b>1")
    node.SetAttribute("DICOM.instanceUIDs", " ".join(new_files))
    return node
