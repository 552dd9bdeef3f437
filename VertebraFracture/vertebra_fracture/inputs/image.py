"""A 3D image, in memory or still in its file, that can be processed in small slabs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..core import Volume
from .limits import check_affine, check_numeric, check_size

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SLAB_BYTES = 1 << 20  # fits in the CPU cache

LabelNames = Mapping[int, tuple[str, ...]]  # all names of each label number, in order of priority


@dataclass(frozen=True, eq=False)
class Image:
    """A validated voxel grid with sequential access to its planes."""

    shape: tuple[int, ...]
    ijk_to_ras: np.ndarray  # (4, 4)
    axes: tuple[int, ...]  # from the slowest in memory to the fastest
    iter_slabs: Callable[[], Iterator[np.ndarray]]  # yields consecutive whole planes, transposed to `axes`
    names: LabelNames = field(default_factory=dict)
    voxels: np.ndarray | None = None  # None unless the image is in memory
    first_plane: int = 0  # where `iter_slabs` starts; it may omit the empty planes at either end of a mask

    def __post_init__(self) -> None:
        check_size(self.shape)
        check_affine(self.ijk_to_ras)

    @staticmethod
    def from_volume(volume: Volume, names: LabelNames | None = None) -> "Image":
        """Wrap a volume without copying its voxels."""
        voxels = volume.voxels
        check_numeric(voxels.dtype)
        axes = tuple(np.argsort([-abs(stride) for stride in voxels.strides], kind="stable").tolist())

        def iter_slabs() -> Iterator[np.ndarray]:
            planes = voxels.transpose(axes)
            step = max(1, SLAB_BYTES // planes[0].nbytes)
            return (planes[start : start + step] for start in range(0, len(planes), step))

        return Image(voxels.shape, np.asarray(volume.ijk_to_ras, float), axes, iter_slabs, names or {}, voxels)

    def load(self) -> Volume:
        """Return the whole volume. Floating-point voxels that are read from a file become float32."""
        if self.voxels is not None:
            return Volume(self.voxels, self.ijk_to_ras)
        planes, start = None, self.first_plane
        for slab in self.iter_slabs():
            if planes is None:
                dtype = np.dtype(np.float32) if slab.dtype.kind == "f" else slab.dtype.newbyteorder("=")
                planes = np.zeros([self.shape[axis] for axis in self.axes], dtype)
            planes[start : start + len(slab)] = slab
            start += len(slab)
        assert planes is not None
        return Volume(planes.transpose(np.argsort(self.axes)), self.ijk_to_ras)
