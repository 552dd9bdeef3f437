"""Preview images: sections through each vertebra, with the reconstruction over the true surface."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from vertebra_fracture.models import Network
from vertebra_fracture.morphometry import Sample

# The frame's horizontal, vertical and normal axes of each section.
SECTION_AXES = {"sagittal": (1, 2, 0), "axial": (1, 0, 2)}
MARGIN_MM = 6


@torch.no_grad()
def render_reconstructions(network: Network, samples: Sequence[Sample]) -> np.ndarray:
    """Return an RGB image (H, W, 3): the true surface in black, key points in orange and the patch in blue."""
    network = deepcopy(network).cpu().eval()
    inputs = network.build_inputs(samples, [None] * len(samples))
    figure = Figure(figsize=(3.2 * len(samples), 5))
    columns = figure.subplots(2, len(samples), squeeze=False).T
    figure.subplots_adjust(0, 0, 1, 0.95, 0.02, 0.1)
    reconstructions = network.reconstruct_surfaces(samples, inputs, network.compute_embeddings(inputs))
    for column, sample, surfaces in zip(columns, samples, reconstructions, strict=True):
        frame, true_mm = sample.body.frame, network.region.crop_points(sample.points_mm, sample.body)
        clouds = [(true_mm, "black", 0.75, 2)]  # points, color, half thickness, marker size
        if surfaces.key_points_ras is not None:
            clouds.append((frame.to_local(surfaces.key_points_ras), "darkorange", 1.8, 7))
        patch = surfaces.render_patch() if surfaces.render_patch else None
        low_mm, high_mm = true_mm.min(axis=0) - MARGIN_MM, true_mm.max(axis=0) + MARGIN_MM
        for axes, (name, (x, y, normal)) in zip(column, SECTION_AXES.items(), strict=True):
            box_mm = (low_mm[x], high_mm[x], low_mm[y], high_mm[y])
            if patch:
                plane_mm = np.zeros((96, 96, 3))
                plane_mm[..., x], plane_mm[..., y] = np.meshgrid(*np.linspace(low_mm, high_mm, 96).T[[x, y]])
                image = patch.sample(frame.to_ras(plane_mm))
                axes.imshow(image, "Blues", vmin=0, vmax=1, origin="lower", extent=box_mm)
            for points_mm, color, half_thickness_mm, marker_size in clouds:
                section_mm = points_mm[np.abs(points_mm[:, normal]) < half_thickness_mm]
                axes.scatter(section_mm[:, x], section_mm[:, y], marker_size, color, linewidths=0)
            axes.set(xlim=box_mm[:2], ylim=box_mm[2:], aspect="equal")
            axes.set_title(f"{sample.level}, {name}", y=1)  # a fixed y avoids measuring the axes
            axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
