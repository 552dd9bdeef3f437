"""The declared measurements. CSV files, tables, the report, DICOM and Slicer all follow these declarations."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Unit:
    """A unit and its display format."""

    symbol: str
    ucum: str  # the code in DICOM
    format_number: Callable[[float], str]
    factor: float = 1  # from the stored value to this unit

    def format_value(self, value: float) -> str:
        """Return the number with its symbol."""
        return f"{self.format_number(value)}{'' if self.ucum == 'deg' else ' '}{self.symbol}".strip()


def format_percent(fraction: float) -> str:
    """Format a fraction, rounded down so that 24.7% never reads as the 25% at which the next grade starts."""
    return f"{int(max(fraction, 0.0) * 100 + 1e-6)}%"


MM = Unit("mm", "mm", "{:z.1f}".format)
HU = Unit("HU", "[hnsf'U]", "{:z.0f}".format)
DEGREES = Unit("°", "deg", "{:z.0f}".format)
POINTS = Unit("", "1", "{:.0f}".format)
FRACTION = Unit("", "%", format_percent, 100)
PROBABILITY = Unit("", "%", lambda p: "<1%" if p < 0.01 else ">99%" if p > 0.99 else format_percent(p), 100)


@dataclass(frozen=True)
class Measurement:
    """One quantity of a `Finding` or a `Study`."""

    path: str  # the attribute, followed by a dot and its component if it is a record
    label: str
    unit: Unit
    dicom_code: str  # in the private coding scheme
    meaning: str  # for DICOM and tooltips; at most 64 characters
    short_label: str = ""  # if set, the quantity is a column of the table of levels
    csv_name: str = ""  # defaults to `path`

    @property
    def field(self) -> str:
        """The name of the attribute."""
        return self.path.partition(".")[0]

    @property
    def column(self) -> str:
        """The column name in CSV files."""
        return self.csv_name or self.path

    @property
    def heading(self) -> str:
        """The label, with the unit unless the formatted number includes it."""
        return f"{self.label} {self.unit.symbol}".strip()

    def get_value(self, owner: object) -> float | None:
        """Return the value in a finding or a study, or None if it was not measured."""
        value, component = getattr(owner, self.field), self.path.partition(".")[2]
        return getattr(value, component) if component and value is not None else value

    def get_extent(self, owner: object) -> str:
        """Return the levels that a study's measurement covers."""
        return getattr(getattr(owner, self.field), "extent", "")

    def format_cell(self, owner: object) -> str:
        """Return the number without its unit, or "" if it was not measured."""
        value = self.get_value(owner)
        return "" if value is None else self.unit.format_number(value)

    def format_value(self, owner: object) -> str:
        """Return the number with its unit, or "" if it was not measured."""
        value = self.get_value(owner)
        return "" if value is None else self.unit.format_value(value)


def _declare_angle(field: str, label: str, dicom_code: str, meaning: str) -> Measurement:
    return Measurement(f"{field}.degrees", label, DEGREES, dicom_code, f"{meaning}, recumbent", "", f"{field}_deg")


def _declare_reader_height(site: str, dicom_code: str) -> Measurement:
    path, meaning = f"reader_morphometry.{site}", f"{site.capitalize()} height, measured by the reader"
    return Measurement(path, site.capitalize(), MM, dicom_code, meaning, csv_name=f"reader_{site}_mm")


MEASUREMENTS = (
    Measurement("probability", "Probability", PROBABILITY, "PROBABILITY",
                "Probability of Genant grade 2 or 3", "Prob."),
    Measurement("probability_range.low", "Probability from", PROBABILITY, "PLOW",
                "Lower end of the probability's range", csv_name="probability_low"),
    Measurement("probability_range.high", "Probability to", PROBABILITY, "PHIGH",
                "Upper end of the probability's range", csv_name="probability_high"),
    Measurement("shape_probability", "Shape probability", PROBABILITY, "PSHAPE",
                "Probability of grade 2 or 3 from the shape network alone"),
    Measurement("heights_mm.anterior", "Anterior", MM, "HA", "Anterior body height", "Ant.", "anterior_mm"),
    Measurement("heights_mm.middle", "Middle", MM, "HM", "Middle body height", "Mid.", "middle_mm"),
    Measurement("heights_mm.posterior", "Posterior", MM, "HP", "Posterior body height", "Post.", "posterior_mm"),
    Measurement("lowest_height_mm", "Lowest", MM, "HLOW", "Height where the body has lost most", "Low"),
    Measurement("reference_height_mm", "Reference", MM, "HREF", "Reference for the lowest height", "Ref."),
    Measurement("height_loss", "Height loss", FRACTION, "LOSS", "Height loss", "Loss"),
    Measurement("density_hu", "Density", HU, "DENSITY", "Mean trabecular density, uncalibrated", "HU"),
    Measurement("wedge_deg", "Wedge angle", DEGREES, "WEDGE", "Angle between the endplates"),
    Measurement("retropulsion_mm", "Retropulsion", MM, "RETRO", "Back wall behind the line of the neighbours' walls"),
    Measurement("canal_mm", "Canal depth", MM, "CANAL", "Mid-sagittal depth of the bony canal"),
    Measurement("canal_narrowing", "Canal narrowing", FRACTION, "NARROWING",
                "Narrowing of the canal against the neighbours"),
    Measurement("change.height_change_mm", "Change", MM, "CHANGE",
                "Height change since the prior scan", "Change", "height_change_mm"),
)  # fmt: skip
READER_MEASUREMENTS = (
    _declare_reader_height("anterior", "READERHA"),
    _declare_reader_height("middle", "READERHM"),
    _declare_reader_height("posterior", "READERHP"),
    _declare_reader_height("lowest", "READERHLOW"),
    _declare_reader_height("reference", "READERHREF"),
    Measurement("reader_morphometry.height_loss", "Height loss", FRACTION, "READERLOSS",
                "Height loss by the reader's rulers", csv_name="reader_height_loss"),
)  # fmt: skip

STUDY_MEASUREMENTS = (
    Measurement("density.hu", "Bone density", HU, "BONEDENSITY", "Trabecular density near L1", csv_name="density_hu"),
    _declare_angle("local_kyphosis", "Local kyphosis", "LOCALKYPHOSIS", "Kyphosis across a fracture"),
    _declare_angle("thoracic_kyphosis", "Thoracic kyphosis", "KYPHOSIS", "Thoracic kyphosis"),
    _declare_angle("lumbar_lordosis", "Lumbar lordosis", "LORDOSIS", "Lumbar lordosis"),
    _declare_angle("coronal_cobb", "Coronal Cobb", "COBB", "Largest coronal Cobb angle"),
    Measurement("deformity_index.points", "Spinal deformity index", POINTS, "SDI",
                "Spinal deformity index, the sum of the grades", csv_name="deformity_index"),
)  # fmt: skip
