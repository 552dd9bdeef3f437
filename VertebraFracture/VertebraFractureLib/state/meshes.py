"""Compute the meshes of a study's model nodes."""

import math
from contextlib import suppress

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkPolyData

from vertebra_fracture import quality
from vertebra_fracture.core import Finding, InputError, Study, VertebraMask, Volume, map_in_threads
from vertebra_fracture.outputs import meshes

from . import parts
from .serialization import get_masks

Meshes = dict[tuple[str, str], vtkPolyData]  # by level and part
_MAX_PRIOR_SHIFT_MM = 10.0  # between matched centers; beyond it, the vertebra was compared with another prior
_SHELL_OFFSET_MM = 0.4  # prevents z-fighting where the restored shell coincides with the surface


def create_finding_meshes(study: Study) -> Meshes:
    """Return surface and endplate meshes, which require only the stored findings and no network."""
    masks = get_masks(study)
    surfaces = map_in_threads(lambda mask: meshes.smooth_surface(meshes.create_mask_surface(mask)), masks)
    return _drop_empty_meshes(
        {(mask.level, parts.SURFACE): surface for mask, surface in zip(masks, surfaces, strict=True)}
        | {(finding.level, parts.ENDPLATES): meshes.create_endplate_loss_mesh(finding) for finding in study.vertebrae}
        | {key: mesh for finding in study.vertebrae for key, mesh in _create_repair_meshes(finding).items()}
    )


def create_network_meshes(study: Study, finding_meshes: Meshes) -> Meshes:
    """Return meshes of the network's inputs and outputs, given those of `create_finding_meshes`."""
    meshes_by_key: dict[tuple[str, str], vtkPolyData | None] = {}
    for finding in study.vertebrae:
        if surfaces := finding.surfaces:
            if shell := meshes.create_restored_surface(surfaces, finding_meshes[finding.level, parts.SURFACE]):
                meshes.get_points(shell)[:] += _SHELL_OFFSET_MM * meshes.get_normals(shell)
            meshes_by_key[finding.level, parts.RESTORED] = shell
            meshes_by_key[finding.level, parts.POINTS] = meshes.point_cloud(surfaces)
            meshes_by_key[finding.level, parts.KEY_POINTS] = meshes.key_points(surfaces)
            meshes_by_key[finding.level, parts.RECONSTRUCTION] = meshes.reconstruction(surfaces)
    return _drop_empty_meshes(meshes_by_key)


def create_stored_meshes(study: Study) -> Meshes:
    """Return all meshes of a study from `read_results`. Without readable model files, the network's are omitted."""
    finding_meshes = create_finding_meshes(study)
    with suppress(InputError):
        return finding_meshes | create_network_meshes(study, finding_meshes)
    return finding_meshes


def create_prior_meshes(study: Study, prior: Study) -> Meshes:
    """Return the key points of `prior`, moved onto the vertebrae of `study` that were compared with it.

    Raises:
        InputError: The prior's model files are damaged.
    """
    meshes_by_key: dict[tuple[str, str], vtkPolyData | None] = {}
    for finding in study.vertebrae if prior.model.sha256 == study.model.sha256 else ():  # or indices would differ
        if not ((change := finding.change) and change.prior_to_today and change.prior_level in prior):
            continue
        prior_finding, matrix = prior[change.prior_level or ""], np.array(change.prior_to_today)
        is_match = math.dist((matrix @ (*prior_finding.center_ras, 1))[:3], finding.center_ras) < _MAX_PRIOR_SHIFT_MM
        if is_match and prior_finding.surfaces and (mesh := meshes.key_points(prior_finding.surfaces)):
            meshes.get_points(mesh)[:] = meshes.get_points(mesh) @ matrix[:3, :3].T + matrix[:3, 3]
            meshes_by_key[finding.level, parts.PRIOR_KEY_POINTS] = mesh
    return _drop_empty_meshes(meshes_by_key)


def _create_repair_meshes(finding: Finding) -> dict[tuple[str, str], vtkPolyData | None]:
    """Return the surfaces of the changed voxels, unsmoothed, because a layer of one voxel would vanish."""
    if (difference := quality.compute_repair_difference(finding)) is None:
        return {}
    labels = {parts.REPAIR_ADDED: quality.ADDED_LABEL, parts.REPAIR_REMOVED: quality.REMOVED_LABEL}
    volumes = {part: Volume(difference.voxels == label, difference.ijk_to_ras) for part, label in labels.items()}
    return {
        (finding.level, part): meshes.create_mask_surface(
            VertebraMask(finding.level, volume), voxel_mm=0, sigma_voxels=0
        )
        for part, volume in volumes.items()
        if volume.voxels.any()
    }


def _drop_empty_meshes(meshes_by_key: dict[tuple[str, str], vtkPolyData | None]) -> Meshes:
    return {key: mesh for key, mesh in meshes_by_key.items() if mesh and mesh.GetNumberOfPoints()}
