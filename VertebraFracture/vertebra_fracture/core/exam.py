"""Patient and acquisition metadata."""

from dataclasses import asdict, dataclass, replace

SEX_CODES = {"f": "F", "female": "F", "w": "F", "m": "M", "male": "M", "o": "O", "other": "O"}
USUAL_KEV = (65, 75)  # a monoenergetic image at about 70 keV resembles a scan at 120 kVp


@dataclass(frozen=True)
class Exam:
    """Metadata from DICOM headers or a manifest; None where unknown. It never holds a name or a birth date."""

    patient_id: str | None = None
    study_date: str | None = None  # ISO 8601, such as 2024-03-02
    age_years: int | None = None
    sex: str | None = None  # F, M or O
    kvp: float | None = None
    contrast: bool | None = None
    position: str | None = None  # supine, prone, left decubitus or right decubitus
    energy_kev: float | None = None  # of a virtual monoenergetic image
    material_image: str | None = None  # the kind of a dual-energy image that is not in true Hounsfield units

    @property
    def effective_kvp(self) -> float | None:
        """The tube voltage, unless the image is monoenergetic, which makes its values independent of the voltage."""
        return None if self.energy_kev else self.kvp

    @property
    def has_unusual_energy(self) -> bool:
        """Whether the image is monoenergetic at an energy that does not correspond to 120 kVp."""
        return self.energy_kev is not None and not USUAL_KEV[0] <= self.energy_kev <= USUAL_KEV[1]

    accession_number: str | None = None

    def without_identity(self) -> "Exam":
        """Return only the acquisition parameters."""
        return replace(self, patient_id=None, study_date=None, age_years=None, sex=None, accession_number=None)

    def fill_from(self, other: "Exam") -> "Exam":
        """Return a copy whose unknown values are taken from `other`.

        If the patient IDs differ, as when a manifest gives a pseudonym, the accession number of `other` is dropped.
        """
        if self.patient_id not in (None, other.patient_id):
            other = replace(other, accession_number=None)
        return replace(other, **{name: value for name, value in asdict(self).items() if value is not None})
