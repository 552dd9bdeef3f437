"""Random patient pseudonyms, and the key file that maps them back. The key file is never exported."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vertebra_fracture.core import InputError, read_json, write_atomically

FORMAT = 1


@dataclass(frozen=True)
class ExportIdentity:
    """Identifies a study. Only `scan_pseudonym` and a random patient pseudonym are exported."""

    scan_pseudonym: str
    name: str
    patient_id: str  # empty if unknown
    key_path: Path


def register_pseudonyms(identity: ExportIdentity) -> str:
    """Record the study in the key file, and return the patient's pseudonym ("" without a patient ID).

    Raises:
        InputError: If the key file is unreadable or has a newer format.
    """
    key_path, patient_id = identity.key_path, identity.patient_id
    try:
        key: dict[str, Any] = read_json(key_path) if key_path.exists() else {"format": FORMAT}
        if key["format"] > FORMAT:
            raise InputError(f"{key_path} was written by a newer version; update VertebraFracture")
        key.setdefault("scans", {})[identity.scan_pseudonym] = identity.name
        patients = key.setdefault("patients", {})
        patient = patients.setdefault(patient_id, f"patient-{secrets.token_hex(6)}") if patient_id else ""
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read the key to the pseudonyms, {key_path}: {error}") from error
    with write_atomically(key_path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(json.dumps(key, indent=2, ensure_ascii=False), "utf-8")
    return patient
