"""Rasterize the contours of a DICOM RTSTRUCT on their own grid, so that no CT is needed."""

from collections import defaultdict
from functools import partial

import numpy as np
from pydicom import Dataset

from ...core import InputError
from ..image import Image, LabelNames
from ..limits import check_label_count
from ..names import parse_level
from .stack import build_mask_layer, stack_slices

PIXEL_MM = 0.75
PLANARITY_TOLERANCE_MM = 0.5  # the maximum extent of a contour along the plane normal
PLANE_TOLERANCE_MM = 0.15  # writers round slice positions to 0.1 mm, in different ways


def read_rtstruct_layers(dataset: Dataset) -> list[Image]:
    """Return one layer per structure. A contour inside another contour is a hole."""
    names = {int(roi.ROINumber): (str(roi.get("ROIName") or ""),) for roi in dataset.StructureSetROISequence}
    check_label_count(len(names))
    contours = [
        (int(roi.ReferencedROINumber), points_lps)
        for roi in dataset.ROIContourSequence
        for contour in roi.get("ContourSequence") or []
        if contour.ContourGeometricType.startswith("CLOSED") and len(points_lps := _parse_points_lps(contour)) > 2
    ]
    # The vertebrae get their own grid, because a target or an organ may be drawn on other planes.
    vertebra_numbers = {number for number, (name,) in names.items() if parse_level(name)}
    layers = _build_layers([contour for contour in contours if contour[0] in vertebra_numbers], names)
    try:
        layers += _build_layers([contour for contour in contours if contour[0] not in vertebra_numbers], names)
    except InputError:
        if not layers:
            raise
    return layers


def fill_polygons(polygons: list[np.ndarray], shape: tuple[int, int], label: int) -> np.ndarray:
    """Rasterize polygons with the even-odd rule, one scan line at a time.

    `skimage.draw.polygon` gives the same pixels, but tests every pixel against every edge, which is too slow for the
    body outline of a radiotherapy plan (Testing/benchmarks/polygon_fill.py).

    Args:
        polygons: The vertices (N, 2) of each polygon, as (column, row).
        shape: The number of rows and columns.
        label: The value of the interior pixels.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    rows = np.arange(int(starts[:, 1].min()), int(starts[:, 1].max()) + 1)
    row_indices, edge_indices = np.nonzero((starts[:, 1] <= rows[:, None]) != (ends[:, 1] <= rows[:, None]))
    (x0, y0), (x1, y1) = starts[edge_indices].T, ends[edge_indices].T
    crossings = np.zeros((len(rows), shape[1]), np.uint8)
    np.add.at(crossings, (row_indices, np.ceil(x0 + (rows[row_indices] - y0) * (x1 - x0) / (y1 - y0)).astype(int)), 1)
    plane = np.zeros(shape, np.min_scalar_type(label))
    plane[rows] = crossings.cumsum(axis=1) % 2 * label
    return plane


def _build_layers(contours: list[tuple[int, np.ndarray]], names: LabelNames) -> list[Image]:
    """Build layers on one common grid from pairs of an ROI number and points (N, 3) in LPS."""
    if not contours:
        return []
    axes_lps = _fit_plane_axes([points_lps for _, points_lps in contours])
    outlines_mm = [points_lps @ axes_lps.T for _, points_lps in contours]
    if max(np.ptp(outline_mm[:, 2]) for outline_mm in outlines_mm) > PLANARITY_TOLERANCE_MM:
        raise InputError("the contours of this RTSTRUCT do not lie in parallel planes")
    vertices_mm = np.concatenate(outlines_mm)[:, :2]
    corner_mm = (np.floor(vertices_mm.min(axis=0) / PIXEL_MM) - 0.5) * PIXEL_MM
    size = tuple(((vertices_mm.max(axis=0) - corner_mm) // PIXEL_MM + 2).astype(int).tolist())
    positions_lps = np.array([[*corner_mm, outline_mm[:, 2].mean()] for outline_mm in outlines_mm]) @ axes_lps
    stack = stack_slices(positions_lps, axes_lps[:2].ravel(), np.full(2, PIXEL_MM), tolerance_mm=PLANE_TOLERANCE_MM)
    polygons: dict[int, dict[int, list[np.ndarray]]] = defaultdict(dict)  # by ROI number, then by slice rank
    for (number, _), outline_mm, rank in zip(contours, outlines_mm, stack.ranks.tolist(), strict=True):
        polygons[number].setdefault(rank, []).append((outline_mm[:, :2] - corner_mm) / PIXEL_MM)
    layers = []
    for number, by_rank in polygons.items():
        loaders = {rank: partial(fill_polygons, by_rank[rank], size[::-1], number) for rank in by_rank}
        layers.append(build_mask_layer(stack, size, loaders, names))
    return layers


def _parse_points_lps(contour: Dataset) -> np.ndarray:
    """Parse the raw ContourData into points (N, 3). pydicom would create an object for each of millions of numbers."""
    text = getattr(contour.get_item("ContourData"), "value", None) or b""
    return np.array(text.rstrip(b"\0 ").replace(b"\\", b" ").split(), float).reshape(-1, 3)


def _fit_plane_axes(contours_lps: list[np.ndarray]) -> np.ndarray:
    """Return a (3, 3) matrix whose rows are two in-plane directions of the contours and their normal."""
    offsets = np.concatenate([points_lps - points_lps.mean(axis=0) for points_lps in contours_lps])
    normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    normal = normal * np.sign(normal[abs(normal).argmax()])
    tangent = np.eye(3)[int(abs(normal[0]) > 0.7)]
    tangent = tangent - (tangent @ normal) * normal
    tangent /= np.linalg.norm(tangent)
    return np.array([tangent, np.cross(normal, tangent), normal])
