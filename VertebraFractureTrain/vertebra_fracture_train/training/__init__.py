"""The two training procedures: pre-training and fitting."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .fit import fit_model
    from .pretrain import AUTOENCODER_FILE_NAME, pretrain_autoencoder
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["AUTOENCODER_FILE_NAME", "fit_model", "pretrain_autoencoder"]
