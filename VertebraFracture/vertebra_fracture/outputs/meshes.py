"""Vertebrae as vtkPolyData, in RAS millimetres."""

import functools

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_FLOAT, VTK_INT, vtkDataArray, vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkImageData, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkTriangleMeshPointNormals, vtkWindowedSincPolyDataFilter

from ..core import Finding, InputError, Surfaces, VertebraMask, Volume, find_bounding_box, transform_points
from ..morphometry import fill_holes
from .filters import FILTER_PADDING, blur_voxels, compute_ridge_values, erode_voxels
from .stored_surfaces import StoredSurfaces

_MIN_SHELL_FRACTION = 0.05  # of the shell's peak
_CLOSED_WALL_FRACTION = 0.25  # of the ridge value: a wall at least this strong counts as closed
_MIN_DISPLACEMENT_MM = 0.1
_FIELD_SPACING_MM = 2.5  # of the displacement field
_FIELD_SIGMA_MM = 1.7


def create_mask_surface(mask: VertebraMask, voxel_mm: float = 1.0, sigma_voxels: float = 0.8) -> vtkPolyData:
    """Return the surface of a mask, with normals, after downsampling it to about `voxel_mm` and blurring it."""
    return _extract_isosurface(_smooth_volume(_downsample_volume(mask.volume, voxel_mm), sigma_voxels), 0.5)


def smooth_surface(surface: vtkPolyData) -> vtkPolyData:
    """Return a copy without voxel staircase artefacts. Points move by about a third of a voxel."""
    if not surface.GetNumberOfPoints():
        return surface
    sinc = vtkWindowedSincPolyDataFilter()
    sinc.SetInputData(surface)
    sinc.SetNumberOfIterations(30)
    sinc.SetPassBand(0.003)
    sinc.NormalizeCoordinatesOn()
    sinc.BoundarySmoothingOff()
    sinc.Update()
    return _create_surface(get_points(sinc.GetOutput()), get_triangles(surface))


def point_cloud(surfaces: Surfaces | None) -> vtkPolyData:
    """Return the surface points that were the network's input."""
    return _create_vertex_mesh(_require_surfaces(surfaces).points_ras)


def key_points(surfaces: Surfaces | None) -> vtkPolyData | None:
    """Return the key points, or None if the model has none.

    The point arrays are "index", "distance_mm" to the point cloud, and, if the model gives them, "value",
    "sunk_mm" and "restored_ras".
    """
    surfaces = _require_surfaces(surfaces)
    if surfaces.key_points_ras is None:
        return None
    mesh = _create_vertex_mesh(surfaces.key_points_ras)
    _add_array(mesh, "index", np.arange(len(surfaces.key_points_ras)))
    if surfaces.key_values is not None:
        _add_array(mesh, "value", surfaces.key_values)
    if surfaces.restored_points_ras is not None:
        _add_array(mesh, "restored_ras", surfaces.restored_points_ras)
        _add_array(mesh, "sunk_mm", np.linalg.norm(surfaces.restored_points_ras - surfaces.key_points_ras, axis=1))
    tree = cKDTree(surfaces.points_ras, 48, balanced_tree=False, compact_nodes=False)
    _add_array(mesh, "distance_mm", tree.query(surfaces.key_points_ras)[0])
    return mesh


def reconstruction(surfaces: Surfaces | None) -> vtkPolyData | None:
    """Return the closed surface along the ridge of the decoder's shell, with normals, or None without a decoder.

    An isosurface of a shell has two sides and is too large, so the shell is filled and then eroded to its ridge.
    """
    surfaces = _require_surfaces(surfaces)
    if isinstance(surfaces, StoredSurfaces):
        return surfaces.read_mesh("reconstruction")
    if surfaces.render_patch is None:
        return None
    shell = surfaces.render_patch()
    peak = float(shell.voxels.max())
    if not peak > 0:
        return vtkPolyData()
    shell = shell.crop(find_bounding_box(shell.voxels > _MIN_SHELL_FRACTION * peak))
    voxels = np.pad(shell.voxels, FILTER_PADDING)
    ridge = compute_ridge_values(voxels)
    solid = voxels / np.maximum(ridge, 0.3 * peak)  # 1 on the ridge, however faint the shell is there
    on_ridge = solid > 0.9
    solid[erode_voxels(fill_holes(solid >= _CLOSED_WALL_FRACTION))] = 1
    solid = blur_voxels(erode_voxels(solid), 0.6, radius=2)
    # A low quantile, because the ridge of a thin part, whose two walls merge, lies inside it.
    level = np.clip(np.quantile(solid[on_ridge], 0.25), 0.15, 0.8) if on_ridge.any() else 0.5
    return _extract_isosurface(shell.with_voxels_at(solid, np.full(3, -FILTER_PADDING)), float(level))


def create_restored_surface(surfaces: Surfaces, surface: vtkPolyData) -> vtkPolyData | None:
    """Warp `surface` by the displacement of the nearby key points to their restored positions.

    The result differs from `surface` only by what the network restores, and not by its reconstruction error.
    """
    if surfaces.key_points_ras is None or surfaces.restored_points_ras is None or not surface.GetNumberOfPoints():
        return None
    points_ras, keys_ras = get_points(surface).T.copy(), surfaces.key_points_ras.T  # (3, N) is faster to reduce
    first_ras = np.minimum(points_ras.min(1), keys_ras.min(1))
    shape = np.rint((np.maximum(points_ras.max(1), keys_ras.max(1)) - first_ras) / _FIELD_SPACING_MM).astype(int) + 2
    points_ijk, keys_ijk = ((values - first_ras[:, None]) / _FIELD_SPACING_MM for values in (points_ras, keys_ras))
    cells = np.ravel_multi_index(np.rint(keys_ijk).astype(int), shape)
    weights = *(surfaces.restored_points_ras.T - keys_ras), None
    sums = np.array([np.bincount(cells, values, shape.prod()) for values in weights], np.float32).reshape(4, *shape)
    sums = blur_voxels(sums, _FIELD_SIGMA_MM / _FIELD_SPACING_MM, radius=2)
    field_ras = sums[:3] / np.maximum(sums[3], 1e-9)
    is_moved = (np.abs(field_ras).max(0) > _MIN_DISPLACEMENT_MM)[tuple(np.rint(points_ijk).astype(int))]
    moved_ijk = points_ijk.compress(is_moved, axis=1)
    for coordinates, part in zip(points_ras, field_ras, strict=True):
        coordinates[is_moved] += ndimage.map_coordinates(part, moved_ijk, order=1)
    return _create_surface(points_ras.T, get_triangles(surface))


def create_endplate_loss_mesh(finding: Finding) -> vtkPolyData | None:
    """Return both endplates, with the local fraction of expected height lost in the point array "height_loss"."""
    body = finding.body
    if body is None or finding.expected_mm is None:
        return None
    plates_mm = np.stack([body.upper_mm, body.lower_mm])
    index = np.arange(plates_mm[..., 0].size).reshape(plates_mm.shape[:-1])
    quads = np.stack([index[:, :-1, :-1], index[:, :-1, 1:], index[:, 1:, 1:], index[:, 1:, :-1]], axis=-1)
    mesh = _create_mesh(body.frame.to_ras(plates_mm.reshape(-1, 3)))
    mesh.SetPolys(_create_cells(quads.reshape(-1, 4)))
    loss = np.clip(1 - body.heights_mm / finding.expected_mm, 0, 1)
    _add_array(mesh, "height_loss", np.tile(loss.ravel(), 2))
    mesh.GetPointData().SetActiveScalars("height_loss")
    return mesh


def get_points(mesh: vtkPolyData) -> np.ndarray:
    """Return a view (N, 3) of a mesh's points."""
    return vtk_to_numpy(mesh.GetPoints().GetData()) if mesh.GetNumberOfPoints() else np.empty((0, 3), np.float32)


def get_normals(mesh: vtkPolyData) -> np.ndarray:
    """Return a view (N, 3) of a surface's normals."""
    return vtk_to_numpy(mesh.GetPointData().GetNormals())


def get_triangles(mesh: vtkPolyData) -> np.ndarray:
    """Return a view (T, 3) of a surface's point indices."""
    return vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)


def get_array(mesh: vtkPolyData, name: str) -> np.ndarray | None:
    """Return a copy of the point array `name`, or None if the mesh has none."""
    array = mesh.GetPointData().GetArray(name)
    return None if array is None else vtk_to_numpy(array).copy()


def _require_surfaces(surfaces: Surfaces | None) -> Surfaces:
    if surfaces is None:
        raise InputError(
            "this vertebra has no surfaces: it was not assessed, or its results were loaded without their models "
            "directory; load them with read_results(directory)"
        )
    return surfaces


def _downsample_volume(volume: Volume, voxel_mm: float) -> Volume:
    """Return block means of a boolean `volume`, whose size is near `voxel_mm`."""
    factors = np.maximum(np.floor(voxel_mm / volume.spacing_mm + 0.5), 1).astype(int)
    padding = [(0, extra) for extra in -np.array(volume.voxels.shape) % factors]
    voxels: np.ndarray = np.pad(volume.voxels, padding).astype(np.min_scalar_type(factors.prod()))
    for axis, factor in enumerate(factors):
        rows = np.moveaxis(voxels, axis, 0)
        voxels = np.moveaxis(functools.reduce(np.add, (rows[i::factor] for i in range(factor))), 0, axis)
    voxels = voxels / np.float32(factors.prod())
    return Volume(voxels, volume.with_voxels_at(voxels, (factors - 1) / 2).ijk_to_ras @ np.diag([*factors, 1]))


def _smooth_volume(volume: Volume, sigma_voxels: float) -> Volume:
    """Return a Gaussian-filtered copy, padded so that its isosurfaces are closed."""
    margin = 2
    voxels = blur_voxels(np.pad(volume.voxels, margin), sigma_voxels, margin)
    return volume.with_voxels_at(voxels, np.full(3, -margin))


def _extract_isosurface(volume: Volume, level: float) -> vtkPolyData:
    # VTK's first axis is the fastest in memory, so it sees the axes in reverse.
    kji_to_ras = volume.ijk_to_ras[:3, 2::-1]
    image = vtkImageData()
    image.SetDimensions(*volume.voxels.shape[::-1])
    image.GetPointData().SetScalars(_copy_to_vtk(volume.voxels.ravel()))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, level)
    contour.ComputeScalarsOff()
    contour.Update()
    isosurface = contour.GetOutput()
    if not isosurface.GetNumberOfPoints():
        return vtkPolyData()

    mesh = _create_mesh(transform_points(get_points(isosurface), kji_to_ras, volume.ijk_to_ras[:3, 3]))
    triangles = get_triangles(isosurface)
    mesh.SetPolys(_create_cells(triangles if np.linalg.det(kji_to_ras) > 0 else triangles[:, ::-1]))
    normals = np.linalg.inv(kji_to_ras).T @ get_normals(isosurface).T
    _add_array(mesh, "Normals", (normals / np.maximum(np.linalg.norm(normals, axis=0), 1e-12)).T)
    mesh.GetPointData().SetActiveNormals("Normals")
    return mesh


def _create_mesh(points_ras: np.ndarray) -> vtkPolyData:
    points = vtkPoints()
    points.SetData(_copy_to_vtk(points_ras))
    mesh = vtkPolyData()
    mesh.SetPoints(points)
    return mesh


def _create_surface(points_ras: np.ndarray, triangles: np.ndarray) -> vtkPolyData:
    mesh, normals = _create_mesh(points_ras), vtkTriangleMeshPointNormals()
    mesh.SetPolys(_create_cells(triangles))
    normals.SetInputData(mesh)
    normals.Update()
    return normals.GetOutput()


def _create_vertex_mesh(points_ras: np.ndarray) -> vtkPolyData:
    mesh = _create_mesh(points_ras)
    mesh.SetVerts(_create_cells(np.arange(len(points_ras))[:, None]))
    return mesh


def _create_cells(corners: np.ndarray) -> vtkCellArray:
    """Return a cell array for point indices (cells, corners)."""
    cells = vtkCellArray()
    cells.SetData(corners.shape[1], numpy_to_vtk(np.ascontiguousarray(corners, np.int32).ravel(), True, VTK_INT))
    return cells


def _copy_to_vtk(values: np.ndarray) -> vtkDataArray:
    return numpy_to_vtk(np.ascontiguousarray(values, np.float32), deep=True, array_type=VTK_FLOAT)


def _add_array(mesh: vtkPolyData, name: str, values: np.ndarray) -> None:
    array = _copy_to_vtk(values)
    array.SetName(name)
    mesh.GetPointData().AddArray(array)
