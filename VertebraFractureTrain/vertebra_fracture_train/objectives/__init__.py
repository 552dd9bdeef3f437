"""The loss of each stage. An objective is a module, so that DistributedDataParallel can wrap it."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .classification import create_fitting_stage
    from .reconstruction import compute_cloud_loss, compute_patch_loss, compute_shape_loss, create_reconstruction_stages
    from .restoring import create_restoring_stages
    from .template import create_template_stages
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "compute_cloud_loss", "compute_patch_loss", "compute_shape_loss", "create_fitting_stage",
    "create_reconstruction_stages", "create_restoring_stages", "create_template_stages",
]  # fmt: skip
