"""A vertebra's surfaces, read back from the .vtp files of a results directory."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import outputs
from ..core import Surfaces


class StoredSurfaces(Surfaces):
    """`Surfaces` whose files are read on first use, so that opening results imports no VTK."""

    render_patch = None

    def __init__(self, directory: Path, level: str) -> None:
        vars(self).update(_directory=directory, _level=level)  # the base class is frozen

    def __repr__(self) -> str:
        return f"StoredSurfaces({self._get_path('*')})"

    def read_mesh(self, part: str) -> Any:
        """Return the vtkPolyData of `<level>_<part>.vtp` in RAS, or None if the model did not produce it."""
        path = self._get_path(part)
        return outputs.read_model_file(path) if path.is_file() else None

    @cached_property
    def points_ras(self) -> np.ndarray:
        return outputs.meshes.get_points(outputs.read_model_file(self._get_path("points"))).copy()

    @cached_property
    def key_points_ras(self) -> np.ndarray | None:
        return self._key_points and outputs.meshes.get_points(self._key_points).copy()

    @cached_property
    def key_values(self) -> np.ndarray | None:
        return self._key_points and outputs.meshes.get_array(self._key_points, "value")

    @cached_property
    def restored_points_ras(self) -> np.ndarray | None:
        return self._key_points and outputs.meshes.get_array(self._key_points, "restored_ras")

    @cached_property
    def _key_points(self) -> Any:
        return self.read_mesh("key_points")

    def _get_path(self, part: str) -> Path:
        return vars(self)["_directory"] / f"{vars(self)['_level']}_{part}.vtp"
