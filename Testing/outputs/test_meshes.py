from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree
from vtkmodules.util.numpy_support import vtk_to_numpy

import vertebra_fracture
from example_studies import get_analyzed_phantom, get_phantom
from shared_data import DATA, needs_data
from vertebra_fracture.core.volume import VertebraMask, Volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS
from vertebra_fracture.outputs import meshes, write_results


def compute_volume_mm3(mesh):
    """Return the signed volume, which is positive if the triangles face outwards."""
    corners = (meshes.get_points(mesh) - meshes.get_points(mesh).mean(0))[meshes.get_triangles(mesh)]
    return np.linalg.det(corners.astype(float)).sum() / 6


def compute_chamfer_mm(points, others):
    return (cKDTree(points).query(others)[0].mean() + cKDTree(others).query(points)[0].mean()) / 2


@pytest.mark.parametrize(
    "axes", [np.diag([0.4, 0.4, 2]), np.diag([-1, 1, 1]), [[0, 0.8, 0.1], [0, 0.2, 1], [0.7, 0, 0]]]
)
def test_mask_surface_has_the_right_size_and_position_on_any_grid(axes):
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, :3], ijk_to_ras[:3, 3] = axes, (10, -200, 30)
    grid = Volume(np.empty((81, 81, 81)), ijk_to_ras)
    center_ras = grid.to_ras(np.full(3, 40))
    ball = np.linalg.norm(grid.to_ras(np.moveaxis(np.indices(grid.voxels.shape), 0, -1)) - center_ras, axis=-1) < 15
    mesh = meshes.create_mask_surface(VertebraMask("L1", Volume(ball, ijk_to_ras)))
    radii = meshes.get_points(mesh) - center_ras
    assert np.abs(radii.mean(0)).max() < 0.15
    assert compute_volume_mm3(mesh) == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.05)
    assert (meshes.get_normals(mesh) * radii).sum(1).min() > 15 * np.cos(np.radians(30))


def test_smoothing_removes_staircase_artifacts_and_preserves_volume():
    grid = Volume(np.empty((51, 51, 21)), np.diag([1, 1, 2.5, 1]))
    ball = np.linalg.norm(grid.to_ras(np.moveaxis(np.indices(grid.voxels.shape), 0, -1)) - 25, axis=-1) < 20
    stepped = meshes.create_mask_surface(VertebraMask("L1", Volume(ball, grid.ijk_to_ras)))
    smooth = meshes.smooth_surface(stepped)

    def compute_normal_error_deg(mesh):
        radii = meshes.get_points(mesh) - 25
        cosines = (meshes.get_normals(mesh) * radii).sum(1) / np.linalg.norm(radii, axis=1)
        return np.degrees(np.arccos(cosines.clip(-1, 1))).mean()

    assert compute_normal_error_deg(smooth) < compute_normal_error_deg(stepped) / 2
    assert compute_volume_mm3(smooth) == pytest.approx(compute_volume_mm3(stepped), rel=0.03)


def test_restored_surface_follows_only_displaced_key_points():
    finding = get_analyzed_phantom().vertebrae[1]
    surface = meshes.create_mask_surface(finding.mask)
    key_points_ras = meshes.get_points(surface)[::7].astype(float)
    _, front_mm, up_mm = finding.body.frame.to_local(key_points_ras).T
    lifted_ras = key_points_ras + np.outer((front_mm > 0) & (up_mm > 0), [0, 0, 6])
    surfaces = replace(finding.surfaces, key_points_ras=key_points_ras, key_values=None, restored_points_ras=lifted_ras)
    rise_mm = (meshes.get_points(meshes.create_restored_surface(surfaces, surface)) - meshes.get_points(surface))[:, 2]
    _, front_mm, up_mm = finding.body.frame.to_local(meshes.get_points(surface)).T
    assert rise_mm[(front_mm > 6) & (up_mm > 6)] == pytest.approx(6, abs=0.2)
    assert rise_mm[(front_mm < -6) | (up_mm < -6)] == pytest.approx(0, abs=0.2)
    assert set(vtk_to_numpy(meshes.key_points(surfaces).GetPointData().GetArray("sunk_mm")).round(3)) == {0, 6}
    assert meshes.create_restored_surface(replace(surfaces, restored_points_ras=None), surface) is None


def assert_reconstructions_lie_on_their_vertebrae(study):
    for finding in study.vertebrae:
        reconstruction, reference = meshes.reconstruction(finding.surfaces), meshes.create_mask_surface(finding.mask)
        assert compute_chamfer_mm(meshes.get_points(reconstruction), meshes.get_points(reference)) < 1.8
        # Neither hollow nor swollen.
        assert 0.7 < compute_volume_mm3(reconstruction) / compute_volume_mm3(reference) < 1.4


def test_reconstructions_of_a_phantom():
    assert_reconstructions_lie_on_their_vertebrae(get_analyzed_phantom())


@needs_data
def test_reconstructions_of_a_real_spine():
    study = vertebra_fracture.analyze(DATA / "train/verse/sub-verse004_seg-vert_msk.nii.gz")
    assert_reconstructions_lie_on_their_vertebrae(study)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_patch_does_not_raise(value):
    patch = Volume(np.full((20, 20, 20), value, np.float32), np.eye(4))
    surfaces = replace(get_analyzed_phantom().vertebrae[0].surfaces, render_patch=lambda: patch)
    assert bool(meshes.reconstruction(surfaces).GetNumberOfPoints()) == bool(value)


def test_endplates_show_the_loss_at_the_front_of_a_wedge():
    wedge = get_analyzed_phantom().vertebrae[2]
    mesh = meshes.create_endplate_loss_mesh(wedge)
    loss, front_mm = vtk_to_numpy(mesh.GetPointData().GetArray("height_loss")), meshes.get_points(mesh)[:, 1]
    assert loss[front_mm.argmax()] == pytest.approx(0.45, abs=0.08)
    assert loss[front_mm.argmin()] < 0.15


def test_model_files_open_on_their_vertebrae_in_slicer(tmp_path):
    """Slicer's own readers load the mask and the models; the phantom is far from symmetric about the origin."""
    slicer = pytest.importorskip("slicer", reason="slicer-core is not installed")
    from vtkmodules.vtkCommonMath import vtkMatrix4x4

    def load(path, node, storage):
        storage.SetFileName(str(path))
        assert storage.ReadData(node)
        return node

    directory = tmp_path / "résultats à voir"
    write_results(get_analyzed_phantom(), directory, report=False)
    write_nifti(get_phantom()[0], tmp_path / "mask.nii.gz")
    labels = load(
        tmp_path / "mask.nii.gz", slicer.vtkMRMLLabelMapVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode()
    )
    image, matrix = labels.GetImageData(), vtkMatrix4x4()
    labels.GetIJKToRASMatrix(matrix)
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1]).T
    label_map = Volume(voxels, np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)]))
    bone = cKDTree(label_map.to_ras(np.argwhere(voxels == VERSE_NUMBERS["L1"])))

    for part in ("points", "key_points", "reconstruction"):
        storage = slicer.vtkMRMLModelStorageNode()
        # The coordinate system in the file must take precedence.
        storage.SetCoordinateSystem(storage.CoordinateSystemRAS)
        mesh = load(directory / "models" / f"L1_{part}.vtp", slicer.vtkMRMLModelNode(), storage).GetPolyData()
        assert mesh.GetNumberOfCells() > 1000
        assert bone.query(meshes.get_points(mesh))[0].mean() < 1.5
        if part == "key_points":
            assert all(mesh.GetPointData().HasArray(name) for name in ("index", "value", "distance_mm"))
    assert compute_volume_mm3(mesh) > 0
