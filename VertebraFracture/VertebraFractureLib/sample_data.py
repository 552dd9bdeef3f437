"""A real spine for Slicer's Sample Data module. It is downloaded only when the user selects it."""

from pathlib import Path

from vertebra_fracture.core import import_on_use

SAMPLE_TITLE = "VerSe 004 vertebrae"
NAME = "sub-verse004_seg-vert_msk"
URL = f"https://raw.githubusercontent.com/anjany/verse/02b292b86021a8873043124982f5f58da9ba1cb8/utils/sample/{NAME}.nii.gz"
SHA256 = "ee61b28b3c88ecc7f6eb93f39cdd010c2a0812b02ee2ebdf7a78cc7d1fd48d4a"
CREDIT = (
    "The sample and the default model's training data come from VerSe (Sekuboyina et al. 2021, Loeffler et al. 2020, "
    "Liebl et al. 2021; CC BY-SA 4.0) and the TotalSegmentator data set (Wasserthal et al. 2023; CC BY 4.0)."
)


def register_sample() -> None:
    """Register the sample segmentation with the Sample Data module."""
    thumbnail_path = Path(__file__).parents[1] / "Resources" / "Icons" / "VertebraFracture.png"
    import_on_use("SampleData").SampleDataLogic.registerCustomSampleDataSource(
        "Vertebra Fracture",
        SAMPLE_TITLE,
        URL,
        f"{NAME}.nii.gz",
        NAME,
        None,
        str(thumbnail_path),
        "SegmentationFile",  # positional, because Slicer releases spell this keyword differently
        checksums=f"SHA256:{SHA256}",
    )
