"""Meshes as .vtp files that Slicer opens at the right position."""

from pathlib import Path

from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

from ..core import Finding, InputError, Study, map_in_threads
from . import meshes


def write_model_files(study: Study, directory: Path) -> None:
    """Write `<level>_<part>.vtp` for each mesh that the model produced."""

    def write_meshes(finding: Finding) -> None:
        for part, mesh in _create_meshes(finding).items():
            if mesh is not None and mesh.GetNumberOfPoints():
                directory.mkdir(exist_ok=True)
                (directory / f"{finding.level}_{part}.vtp").write_bytes(encode_vtp(_convert_to_lps(mesh)))

    map_in_threads(write_meshes, study.vertebrae)


def read_model_file(path: Path) -> vtkPolyData:
    """Return the mesh of a file that `write_model_files` wrote, in RAS.

    Raises:
        InputError: The file is missing or damaged.
    """
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(path))
    if path.is_file():
        reader.Update()
    if not (mesh := reader.GetOutput()).GetNumberOfPoints():
        raise InputError(f"{path} is missing or damaged")
    _flip_ras_lps(mesh)
    mesh.GetFieldData().RemoveArray("SPACE")
    return mesh


def _create_meshes(finding: Finding) -> dict[str, vtkPolyData | None]:
    if not (surfaces := finding.surfaces):
        return {}
    reconstruction = meshes.reconstruction(surfaces)
    restored = None if reconstruction is None else meshes.create_restored_surface(surfaces, reconstruction)
    points, key_points = meshes.point_cloud(surfaces), meshes.key_points(surfaces)
    return {"points": points, "key_points": key_points, "reconstruction": reconstruction, "restored": restored}


def _flip_ras_lps(mesh: vtkPolyData) -> None:
    for vectors in [meshes.get_points(mesh), *([meshes.get_normals(mesh)] if mesh.GetNumberOfPolys() else [])]:
        vectors[:, 0] *= -1
        vectors[:, 1] *= -1


def _convert_to_lps(mesh: vtkPolyData) -> vtkPolyData:
    """Convert a mesh in place to LPS, the frame of DICOM and ITK, and set the field from which Slicer reads that."""
    _flip_ras_lps(mesh)
    space = vtkStringArray()
    space.SetName("SPACE")
    space.InsertNextValue("LPS")
    mesh.GetFieldData().AddArray(space)
    return mesh


def encode_vtp(mesh: vtkPolyData) -> bytes:
    """Return the .vtp file's bytes. VTK's own file writer only logs a failure, so the caller writes them."""
    writer = vtkXMLPolyDataWriter()
    writer.SetInputData(mesh)
    writer.EncodeAppendedDataOff()
    writer.SetCompressorTypeToNone()
    writer.SetIdTypeToInt32()
    writer.WriteToOutputStringOn()
    writer.Write()
    content = writer.GetOutputString()
    # VTK gives text where the bytes happen to be UTF-8.
    return content.encode() if isinstance(content, str) else content
