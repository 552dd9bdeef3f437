"""Records and recognizes a model's training patients. `vertebra_fracture.models.provenance` has the scheme."""

from vertebra_fracture.models import TrainingProvenance, compute_name_hmac, hash_training_names, read_training_secret

from .dataset import Dataset
from .splits import exclude_patients


def build_provenance(dataset: Dataset, previous: TrainingProvenance | None = None) -> TrainingProvenance:
    """Return the fingerprints of the patients of `dataset` and of a `previous` stage, without any name."""
    previous, secret = previous or TrainingProvenance(), read_training_secret(create=True)
    fingerprints = set(previous.fingerprints).union(*_compute_patient_fingerprints(dataset, secret).values())
    if secret:
        fingerprints.add(compute_name_hmac(secret, "user", ""))
    fingerprints |= hash_training_names(secret, "patient", previous.patients) | hash_training_names(
        secret, "scan", previous.scans
    )
    return TrainingProvenance(tuple(sorted(fingerprints)))


def select_unseen_patients(dataset: Dataset, provenance: TrainingProvenance) -> Dataset:
    """Return the subset of `dataset` whose patients match nothing in `provenance`."""
    fingerprints = set(provenance.fingerprints)
    by_patient = _compute_patient_fingerprints(dataset, read_training_secret(create=False))
    patients = {patient for patient in by_patient if by_patient[patient] & fingerprints}
    return exclude_patients(dataset, patients | set(provenance.patients), set(provenance.scans))


def can_match_names(provenance: TrainingProvenance) -> bool:
    """Return whether this user can also recognize a patient by name, in another data set and with another mask."""
    secret = read_training_secret(create=False)
    return bool(provenance.patients or (secret and compute_name_hmac(secret, "user", "") in provenance.fingerprints))


def _compute_patient_fingerprints(dataset: Dataset, secret: bytes) -> dict[str, set[str]]:
    """Return the fingerprints by patient name."""
    fingerprints: dict[str, set[str]] = {}
    scans = {(record.patient, record.scan, record.fingerprint) for record in dataset.records}
    for patient, scan, scan_fingerprint in scans:
        patient_fingerprints = fingerprints.setdefault(patient, set())
        patient_fingerprints.add(compute_name_hmac(dataset.identity.encode(), "patient", patient))
        if scan_fingerprint:
            patient_fingerprints.add(scan_fingerprint)
        patient_fingerprints |= hash_training_names(secret, "patient", [patient]) | hash_training_names(
            secret, "scan", [scan]
        )
    return fingerprints
