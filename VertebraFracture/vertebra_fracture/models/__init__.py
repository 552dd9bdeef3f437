"""A trained network in a file, and its predictions."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from . import gpu_worker
    from .device import CPU_DEVICE, format_fallback_warning, select_device
    from .grading import compute_grade, grade_vertebra, is_inconclusive, validate_threshold
    from .model import DEFAULT_MODEL_PATH, Model, Prediction, load_model
    from .model_file import (
        MODEL_FORMAT_VERSION,
        ModelMetadata,
        compute_checksum,
        migrate_architecture_names,
        read_network,
        read_tensors,
        write_network,
        write_tensors,
    )
    from .networks.architecture import (
        CLASSIFIER_NAMES,
        DECODER_NAMES,
        ENCODER_NAMES,
        NETWORK_SIZES,
        PAIR_NAMES,
        Architecture,
        validate_choice,
    )
    from .networks.decoders import PatchDecoder
    from .networks.factory import build_network
    from .networks.grid import PATCH_SHAPE, PatchGrid, create_patch_volume, sample_intensity_patch
    from .networks.inputs import ImageInputs, NetworkInputs, stack_clouds
    from .networks.network import Network, use_single_thread
    from .networks.patch import compute_target_patches
    from .networks.regions import INPUT_REGIONS, InputRegion
    from .networks.restoring.genant_features import GENANT_FEATURE_WEIGHTS, compute_genant_features
    from .networks.restoring.network import RestoringNetwork
    from .networks.restoring.pillars import (
        BODY_CELL_MASK,
        CELL_X,
        CELL_Y,
        EMPTY_PILLAR,
        PILLAR_GRID_SIZE,
        WINDOW_SIZE,
        ColumnFeatures,
        VertebraWindows,
    )
    from .networks.restoring.restorer import decode_severity
    from .networks.template import TemplateNetwork
    from .networks.transfer import create_tensor, get_constant, move_to_device
    from .numpy_bridge import patch_numpy_bridge
    from .provenance import (
        TrainingProvenance,
        compute_name_hmac,
        compute_scan_fingerprint,
        hash_training_names,
        read_training_secret,
    )
    from .runner import NetworkRunner
    from .unet import UNet, fuse_for_inference
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BODY_CELL_MASK", "CELL_X", "CELL_Y", "CLASSIFIER_NAMES", "CPU_DEVICE", "DECODER_NAMES", "DEFAULT_MODEL_PATH",
    "EMPTY_PILLAR", "ENCODER_NAMES", "GENANT_FEATURE_WEIGHTS", "INPUT_REGIONS", "MODEL_FORMAT_VERSION", "NETWORK_SIZES",
    "PAIR_NAMES", "PATCH_SHAPE", "PILLAR_GRID_SIZE", "WINDOW_SIZE", "Architecture", "ColumnFeatures", "ImageInputs",
    "InputRegion", "Model", "ModelMetadata", "Network", "NetworkInputs", "NetworkRunner", "PatchDecoder", "PatchGrid",
    "Prediction", "RestoringNetwork", "TemplateNetwork", "TrainingProvenance", "UNet", "VertebraWindows",
    "build_network", "compute_checksum", "compute_genant_features", "compute_grade", "compute_name_hmac",
    "compute_scan_fingerprint", "compute_target_patches", "create_patch_volume", "create_tensor", "decode_severity",
    "format_fallback_warning", "fuse_for_inference", "get_constant", "gpu_worker", "grade_vertebra",
    "hash_training_names", "is_inconclusive", "load_model", "migrate_architecture_names", "move_to_device",
    "patch_numpy_bridge", "read_network", "read_tensors", "read_training_secret", "sample_intensity_patch",
    "select_device", "stack_clouds", "use_single_thread", "validate_choice", "validate_threshold", "write_network",
    "write_tensors",
]  # fmt: skip
