"""Write Testing/cohort/format_1.tar.xz with the code of version 0.2.0, which must come first on PYTHONPATH.

The archive holds phantoms, their manifest, and a cohort with a prior, a mended mask, two readers and an adjudicator.
"""

import tarfile
import tempfile
from importlib import import_module
from pathlib import Path

cli, phantom, nifti, listing, readings, folder = (
    import_module(f"vertebra_fracture.{name}")
    for name in ("cli", "phantom", "inputs.nifti", "cohort.listing", "cohort.readings", "outputs.folder")
)

ARCHIVE_PATH = Path(__file__).resolve().parents[1] / "cohort/format_1.tar.xz"
LEVELS = ("T12", "L1", "L2")
MANIFEST = """study,patient,date,mask
then,P7,2023-01-10,scans/then.nii.gz
now,P7,2024-01-10,scans/now.nii.gz
mended,P8,2024-02-02,scans/mended.nii.gz
"""


def create_spine(loss):
    return phantom.synthetic_spine(LEVELS, {"L1": ("wedge", loss)}, 1.5)


def record_grades(results, reader, name, *grades):
    findings = folder.read_results(results / name).vertebrae
    reviewed = [finding.reviewed(grade=grade) for finding, grade in zip(findings, grades, strict=True)]
    readings.Readings(results).record(reader, name, reviewed, sign=True)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        results = root / "results"
        for name, loss in {"then": 0.0, "now": 0.5, "mended": 0.05}.items():
            nifti.write_nifti(create_spine(loss), root / f"scans/{name}.nii.gz")
        (root / "manifest.csv").write_text(MANIFEST)
        command = ["batch", "--manifest", str(root / "manifest.csv"), "--output", str(results), "--jobs", "1"]
        command += ["--labels", "verse", "--no-report", "--no-models"]
        assert cli.main(command) == 0
        nifti.write_nifti(create_spine(0.45), listing.new_mended_mask(results / "mended"), dict(enumerate(LEVELS, 19)))
        assert cli.main(command) == 0
        record_grades(results, readings.Reader("Zoë", blind=True), "now", 0, 1, 0)
        record_grades(results, readings.Reader("Zoë"), "now", 0, 2, 0)
        record_grades(results, readings.Reader("Second"), "now", 1, 3, 0)
        record_grades(results, readings.Reader("Chief", adjudicator=True), "now", None, 3, None)
        record_grades(results, readings.Reader("Second"), "mended", 0, 2, 0)
        assert cli.main(["summarize", str(results)]) == 0
        for name in ("statistics.html", "index.html"):
            (results / name).unlink()
        with tarfile.open(ARCHIVE_PATH, "w:xz") as archive:
            for path in sorted(root.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main()
