"""A model's training patients, stored as fingerprints from which no name can be recovered.

A patient is recognized by any of:

- the voxels of a scan's mask, anywhere and under any name;
- the patient's name, keyed with a hash of the whole data set, wherever that data set is;
- the patient's or a scan's name, keyed with a random secret that stays with the user who trained;
- the name in the public VerSe data set, which needs no key.
"""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..core import VertebraMask
from ..inputs import get_patient_key, get_scan_key

FINGERPRINT_LENGTH = 16  # hexadecimal digits
PUBLIC_NAME_PATTERN = re.compile(r"verse\d{3}")


@dataclass(frozen=True)
class TrainingProvenance:
    """Identifies the patients of pre-training and fitting. Only format 1 stores names; they are never written."""

    fingerprints: tuple[str, ...] = ()
    scans: tuple[str, ...] = ()
    patients: tuple[str, ...] = ()

    def includes_scan(self, masks: Iterable[VertebraMask], names: Collection[str]) -> bool:
        """Return whether the model learned from these masks, or from a scan or patient that one of `names` denotes."""
        secret, candidates = read_training_secret(create=False), {compute_scan_fingerprint(masks)}
        patients, scans = set(map(get_patient_key, names)), set(map(get_scan_key, names))
        candidates |= hash_training_names(secret, "patient", patients) | hash_training_names(secret, "scan", scans)
        return bool(candidates & set(self.fingerprints) or patients & set(self.patients) or scans & set(self.scans))


def compute_scan_fingerprint(masks: Iterable[VertebraMask]) -> str:
    """Return a hash of the voxel counts per slice, which is invariant to format, orientation, crop and level name."""
    profiles = []
    for mask in masks:
        voxels = mask.volume.voxels.transpose(np.argsort(np.abs(mask.volume.voxels.strides))[::-1])  # in memory order
        plane = voxels.sum(axis=0, dtype=np.uint16)
        slice_counts = [int(np.count_nonzero(layer)) for layer in voxels]
        for counts in (plane.sum(axis=0).tolist(), plane.sum(axis=1).tolist(), slice_counts):
            profiles.append(min(counts, counts[::-1]))
    return hashlib.sha256(repr(sorted(profiles)).encode()).hexdigest()[:FINGERPRINT_LENGTH]


def hash_training_names(secret: bytes, kind: str, names: Collection[str]) -> set[str]:
    """Return the fingerprints of `names`, which are of the `kind` "patient" or "scan"."""
    public = {compute_name_hmac(b"", kind, name) for name in names if PUBLIC_NAME_PATTERN.fullmatch(name)}
    return public | {compute_name_hmac(secret, kind, name) for name in names if secret}


def compute_name_hmac(key: bytes, kind: str, name: str) -> str:
    """Return the fingerprint of one name under `key`."""
    return hmac.digest(key, f"{kind} {name}".encode(errors="surrogatepass"), "sha256").hex()[:FINGERPRINT_LENGTH]


def read_training_secret(create: bool) -> bytes:
    """Return the user's secret key, creating it if `create` is true, or b"" if there is none."""
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory
        path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "vertebra-fracture" / "training.key"
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), open(path, "x", opener=partial(os.open, mode=0o600)) as file:
                file.write(secrets.token_hex())
        return path.read_bytes()
    return b""
