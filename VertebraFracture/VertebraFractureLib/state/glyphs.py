"""Key points as arrays, and as meshes of spheres and displacement lines."""

import functools
from dataclasses import dataclass, fields, replace

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
from vtkmodules.vtkCommonCore import vtkDataArray, vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersSources import vtkPlatonicSolidSource

from vertebra_fracture.outputs import meshes

from . import parts

COLOR_ARRAY = "color value"
_MIN_LINE_MM = 0.5  # a shorter line would be hidden by its sphere


@dataclass(frozen=True, eq=False)
class KeyPoints:
    """Key points of one vertebra or several, with one row per point."""

    scanned_ras: np.ndarray  # (K, 3)
    restored_ras: np.ndarray  # (K, 3); equal to `scanned_ras` if the model restores nothing
    shown_ras: np.ndarray  # (K, 3): between the two
    values: np.ndarray  # (K,): what colors them

    @staticmethod
    def from_mesh(mesh: vtkPolyData, coloring: str = parts.INDEX, collapse: float = 1.0) -> "KeyPoints":
        """Read a mesh of `meshes.key_points`, at the fraction `collapse` of the way from restored to scanned."""
        scanned_ras, restored_ras = meshes.get_points(mesh), meshes.get_array(mesh, "restored_ras")
        restored_ras = scanned_ras if restored_ras is None else restored_ras
        values = meshes.get_array(mesh, coloring)
        shown_ras = restored_ras + collapse * (scanned_ras - restored_ras)
        return KeyPoints(scanned_ras, restored_ras, shown_ras, np.arange(len(shown_ras)) if values is None else values)

    @staticmethod
    def concatenate(groups: "list[KeyPoints]") -> "KeyPoints":
        """Return the points of all `groups`."""
        empty = KeyPoints(np.empty((0, 3)), np.empty((0, 3)), np.empty((0, 3)), np.empty(0))
        return KeyPoints(*(np.concatenate([vars(g)[f.name] for g in (empty, *groups)]) for f in fields(KeyPoints)))

    def select(self, is_selected: np.ndarray) -> "KeyPoints":
        """Return the points where `is_selected` (K,) is true."""
        return replace(self, **{name: array[is_selected] for name, array in vars(self).items()})


def create_glyph_mesh(key_points: KeyPoints, diameter_mm: float) -> vtkPolyData:
    """Return a sphere at each point, and a line from its scanned to its restored position, with COLOR_ARRAY."""
    corners, triangles = _get_icosahedron()
    moved = key_points.select(np.linalg.norm(key_points.restored_ras - key_points.scanned_ras, axis=1) > _MIN_LINE_MM)
    point_count, line_count = len(key_points.values), len(moved.values)
    spheres_ras = (key_points.shown_ras[:, None] + diameter_mm / 2 * corners).reshape(-1, 3)
    mesh, points = vtkPolyData(), vtkPoints()
    points.SetData(_create_array("Points", spheres_ras, moved.scanned_ras, moved.restored_ras))
    mesh.SetPoints(points)
    mesh.SetPolys(_create_cells((triangles + len(corners) * np.arange(point_count)[:, None, None]).reshape(-1, 3)))
    mesh.SetLines(_create_cells(len(spheres_ras) + np.arange(2 * line_count).reshape(2, -1).T))
    line_normals = np.tile([-0.8, 0.0, -0.6], (2 * line_count, 1))  # lit from the default camera, without a highlight
    mesh.GetPointData().SetNormals(_create_array("Normals", np.tile(corners, (point_count, 1)), line_normals))
    mesh.GetPointData().AddArray(
        _create_array(COLOR_ARRAY, np.repeat(key_points.values, len(corners)), moved.values, moved.values)
    )
    return mesh


def create_morphed_surface(surface: vtkPolyData, shell: vtkPolyData, collapse: float) -> vtkPolyData:
    """Interpolate between the restored `shell` (`collapse` 0) and `surface` (1), which have the same triangles."""
    morphed = vtkPolyData()
    morphed.DeepCopy(surface)
    for get_vectors in (meshes.get_points, meshes.get_normals):
        get_vectors(morphed)[:] += (1 - collapse) * (get_vectors(shell) - get_vectors(surface))
    return morphed


@functools.cache
def _get_icosahedron() -> tuple[np.ndarray, np.ndarray]:
    """Return unit corners (12, 3) and triangles (20, 3). With smooth normals it renders as a sphere."""
    source = vtkPlatonicSolidSource()
    source.SetSolidTypeToIcosahedron()
    source.Update()
    corners = meshes.get_points(source.GetOutput())
    return corners / np.linalg.norm(corners, axis=1, keepdims=True), meshes.get_triangles(source.GetOutput()).copy()


def _create_array(name: str, *blocks: np.ndarray) -> vtkDataArray:
    array = numpy_to_vtk(np.concatenate(blocks, dtype=np.float32), deep=True)
    array.SetName(name)
    return array


def _create_cells(corners: np.ndarray) -> vtkCellArray:
    cells = vtkCellArray()
    if len(corners):
        cells.SetData(corners.shape[1], numpy_to_vtkIdTypeArray(corners.astype(np.int64).ravel(), deep=True))
    return cells
