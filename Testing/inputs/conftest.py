import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.phantom import make_synthetic_spine


@pytest.fixture(scope="session")
def levels():
    return {18: "T11", 19: "T12", 20: "L1", 21: "L2"}


@pytest.fixture(scope="session")
def spine(levels):
    """A spine on an oblique grid with three different spacings, so that any swap of axes is detected."""
    axis_aligned = make_synthetic_spine(tuple(levels.values()), spacing_mm=(1.6, 2.0, 2.4))
    transform = np.eye(4)
    transform[:3] = np.c_[Rotation.from_euler("xyz", (8, -5, 12), degrees=True).as_matrix(), (30, -70, 400)]
    return Volume(axis_aligned.voxels, transform @ axis_aligned.ijk_to_ras)


@pytest.fixture(scope="session")
def ct(spine):
    noise = np.random.default_rng(0).integers(-20, 20, spine.voxels.shape)
    return Volume((np.where(spine.voxels, 300, -1000) + noise).astype(np.int16), spine.ijk_to_ras)
