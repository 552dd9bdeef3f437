"""Read nnU-Net's checkpoints without executing anything that they name.

Before version 2.9 they are pickles. torch's `weights_only` rejects the numpy scalars in every one of them, and has no
allowlist before torch 2.4.
"""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ...core import InputError, import_on_use, write_atomically


class _NumpyPlaceholder:
    """Replaces a numpy dtype or array, so that none is constructed from untrusted arguments."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


def _decode_scalar(dtype: _NumpyPlaceholder, content: bytes) -> object:
    type_code = str(dtype.arguments[0])
    return np.frombuffer(content, type_code).item() if re.fullmatch(r"[biuf]\d", type_code) else None


_ALLOWED_GLOBALS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch.device": torch.device,
    "_codecs.encode": lambda text, _encoding: str.encode(text, "latin1"),
    "numpy.core.multiarray.scalar": _decode_scalar,
    **dict.fromkeys(("numpy.dtype", "numpy.ndarray", "numpy.core.multiarray._reconstruct"), _NumpyPlaceholder),
}


class _WeightsOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if allowed := _ALLOWED_GLOBALS.get(f"{module}.{name}".replace("numpy._core", "numpy.core")):
            return allowed
        raise pickle.UnpicklingError(f"it contains {module}.{name}, and only weights and plain values are loaded")


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return the checkpoint's tensors, on the CPU, and its plain values. Any other value becomes None.

    Raises:
        InputError: The file is damaged, is no nnU-Net v2 checkpoint, or names a function or class that is not allowed.
    """
    try:
        load = _load_safetensors if Path(path).suffix == ".safetensors" else _load_pickle
        checkpoint = _copy_plain_data(load(Path(path)))
    except Exception as error:  # a damaged pickle can raise any exception
        raise InputError(f"cannot load the checkpoint {path}: {error}") from error
    if not (isinstance(checkpoint, dict) and {"network_weights", "init_args"} <= checkpoint.keys()):
        raise InputError(f"{path} is not a checkpoint of nnU-Net v2")
    return checkpoint


def write_sanitized_checkpoint(source: Path, target: Path, **overrides: object) -> None:
    """Copy the plain data of `source` to `target`, with `overrides` replacing its entries.

    nnU-Net loads only files, and before 2.9 with an unrestricted unpickler, so it gets only this copy.
    """
    checkpoint = read_checkpoint(source) | overrides
    with write_atomically(target) as temporary_path, temporary_path.open("wb") as stream:
        torch.save(checkpoint, stream)


def _load_safetensors(path: Path) -> object:
    try:
        checkpoints = import_on_use("nnunetv2.utilities.checkpoints")
    except ModuleNotFoundError as error:
        raise InputError('this format needs nnU-Net 2.9; upgrade with `pip install "nnunetv2==2.9.*"`') from error
    return checkpoints.load_checkpoint_file(str(path), map_location=torch.device("cpu"))


def _load_pickle(path: Path) -> object:
    with path.open("rb") as stream:
        # torch passes a file that does not start as a zip, or is TorchScript, to unrestricted readers.
        is_zip = stream.read(4) == b"PK\3\4"
        if not is_zip or any(name.lower().endswith("constants.pkl") for name in zipfile.ZipFile(stream).namelist()):
            raise pickle.UnpicklingError("it is not in the format of torch.save")
        stream.seek(0)
        pickle_module = SimpleNamespace(__name__=__name__, Unpickler=_WeightsOnlyUnpickler)
        return torch.load(stream, map_location="cpu", pickle_module=pickle_module, weights_only=False)


def _copy_plain_data(value: object) -> Any:
    """Rebuild `value` from new objects, which drops any attribute that the pickle has set on the original ones."""
    if isinstance(value, dict):
        return {_copy_plain_data(key): _copy_plain_data(item) for key, item in dict.items(value)}
    if isinstance(value, list | tuple):
        return type(value)(map(_copy_plain_data, value))
    if isinstance(value, torch.Tensor):
        return torch.Tensor.detach(value)
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if isinstance(value, bool | int | float | str | torch.device) else None
