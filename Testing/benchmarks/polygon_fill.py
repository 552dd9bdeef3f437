"""Time the RTSTRUCT polygon fill against scikit-image's: python Testing/benchmarks/polygon_fill.py"""

import time

import numpy as np
from skimage.draw import polygon2mask

from vertebra_fracture.inputs.dicom.rtstruct import fill_polygons

CONTOURS = {"vertebra": (30, 200), "body outline": (230, 1500)}  # radius in pixels, vertex count

if __name__ == "__main__":
    for name, (radius, vertex_count) in CONTOURS.items():
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
        polygon, shape = radius * np.c_[np.cos(angles), 0.7 * np.sin(angles)] + radius + 2.1, (2 * radius + 6,) * 2
        start = time.process_time()
        actual = fill_polygons([polygon], shape, 1)
        middle = time.process_time()
        expected = polygon2mask(shape, polygon[:, ::-1])
        print(
            f"{name}: {1000 * (middle - start):.1f} ms, scikit-image {1000 * (time.process_time() - middle):.1f} ms, "
            f"{np.count_nonzero(actual != expected)} different pixels"
        )
