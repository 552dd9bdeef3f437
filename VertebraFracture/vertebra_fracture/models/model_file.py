"""The model file: safetensors with a JSON record. Loading never executes or unpickles anything."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..core import InputError, parse_json, write_atomically
from ..morphometry import PREPROCESSING_VERSION
from .networks.architecture import Architecture
from .networks.factory import build_network
from .networks.network import Network
from .provenance import TrainingProvenance

MODEL_FORMAT_VERSION = 2
METADATA_KEY = "vertebra_fracture"  # a single entry, since safetensors writes several in a varying order
MAX_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class ModelMetadata:
    """The contents of a model file other than the architecture and the weights."""

    name: str
    trained_on: TrainingProvenance
    threshold: float = 0.5
    notes: Mapping[str, Any] = field(default_factory=dict)  # such as the settings and the license


def write_network(path: Path, network: Network, metadata: ModelMetadata) -> None:
    """Write a model file atomically."""
    record = {"preprocessing": PREPROCESSING_VERSION, "architecture": asdict(network.architecture)}
    record |= asdict(metadata) | {"trained_on": {"fingerprints": metadata.trained_on.fingerprints}}
    write_tensors(path, network.state_dict(), record)


def read_network(path: Path) -> tuple[Network, ModelMetadata]:
    """Return the network, in evaluation mode, and the metadata of a model file of any released format.

    Raises:
        InputError: The file is missing, damaged, inconsistent or from a newer release.
    """
    tensors, record = read_tensors(path, "model file")
    try:
        if record["preprocessing"] > PREPROCESSING_VERSION:
            raise InputError(
                f"it was trained with preprocessing version {record['preprocessing']}, and this release has "
                f"version {PREPROCESSING_VERSION}; update VertebraFracture"
            )
        names = migrate_architecture_names(record["architecture"]) if record["format"] == 1 else record["architecture"]
        network = build_network(Architecture(**names))
        network.load_state_dict(tensors)
        trained_on = TrainingProvenance(**{kind: tuple(names) for kind, names in record["trained_on"].items()})
        metadata = ModelMetadata(str(record["name"]), trained_on, float(record["threshold"]), record["notes"])
        if not 0 < metadata.threshold < 1:
            raise InputError(f"threshold={metadata.threshold} is not between 0 and 1")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError("some of its weights are not finite")
    except InputError as error:
        raise InputError(f"cannot use the model file {path}: {error}") from error
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot use the model file {path}: its weights do not match its metadata") from error
    return network.eval(), metadata


def migrate_architecture_names(names: Mapping[str, Any]) -> dict[str, Any]:
    """Convert an architecture or a run's settings from format 1 to the current names."""
    migrated = {"region": "vertebra", **names}
    if [names.get(key) for key in ("size", "encoder", "decoder")] == ["narrow", "point", "pbshape"]:
        migrated |= {"encoder": "template", "decoder": "template"}
    if names.get("classifier") == "mlp":
        migrated["classifier"] = "raw-mlp"
    return migrated


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Write tensors and a JSON record atomically, with the format version and a checksum of both."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    record = json.loads(json.dumps({"format": MODEL_FORMAT_VERSION, **record}))
    content = save(tensors, {METADATA_KEY: json.dumps({**record, "checksum": compute_checksum(tensors, record)})})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_tensors(path: Path, file_kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the record that `write_tensors` wrote.

    Args:
        path: The safetensors file.
        file_kind: What error messages call the file, such as "checkpoint".

    Raises:
        InputError: The file is missing, too large, damaged or of a newer format.
    """
    try:
        if not path.is_file():
            raise InputError(f"the {file_kind} {path} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the {file_kind} {path} is larger than the limit of 1 GiB")
        with safe_open(path, "pt") as file:
            record = parse_json((file.metadata() or {}).get(METADATA_KEY, "null"))
            if not isinstance(record, dict) or not isinstance(record.get("format"), int):
                raise InputError(f"{path} is not a VertebraFracture {file_kind}")
            if record["format"] > MODEL_FORMAT_VERSION:
                raise InputError(
                    f"the {file_kind} {path} has format {record['format']}, "
                    f"and this release reads up to {MODEL_FORMAT_VERSION}; update VertebraFracture"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        is_intact = record.pop("checksum", None) == compute_checksum(tensors, record)
    except OSError as error:
        raise InputError(f"cannot read the {file_kind} {path}: {error.strerror or error}") from error
    except (SafetensorError, json.JSONDecodeError, TypeError) as error:
        raise InputError(f"the {file_kind} {path} is damaged, or is not a safetensors file") from error
    if not is_intact:
        raise InputError(f"the {file_kind} {path} is damaged: its content does not match its checksum")
    return tensors, record


def compute_checksum(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> str:
    """Return the hexadecimal SHA-256 of a record and its tensors."""
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.from_dlpack(tensors[name]).tobytes())
    return digest.hexdigest()
