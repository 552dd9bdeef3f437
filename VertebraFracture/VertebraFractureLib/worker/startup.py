"""What Slicer's worker process runs before its first job."""

import copyreg
from contextlib import suppress

from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from vertebra_fracture import outputs
from vertebra_fracture.core import import_nibabel_without_pydicom

from . import jobs


def initialize_worker() -> None:
    """Import the NIfTI reader while Slicer prepares the first job, and make meshes picklable, as VTP."""
    import_nibabel_without_pydicom()
    for mesh_type in (vtkPolyData, type(vtkPolyData())):  # VTK 9.4 instantiates a Python subclass
        copyreg.pickle(mesh_type, lambda mesh: (_decode_vtp, (outputs.encode_vtp(mesh),)))


def initialize_and_warm_up() -> None:
    initialize_worker()
    with suppress(Exception):  # the first job that needs the model reports the error
        jobs.warm_up()


def _decode_vtp(vtp: bytes) -> vtkPolyData:
    reader = vtkXMLPolyDataReader()
    reader.ReadFromInputStringOn()
    reader.SetInputString(vtp)  # type: ignore[call-overload]  # it also accepts bytes
    reader.Update()
    return reader.GetOutput()
