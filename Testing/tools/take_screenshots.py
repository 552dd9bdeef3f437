"""Take the pictures in Resources/Screenshots, and those of Slicer in docs/images, in a desktop Slicer.

SLICER=/path/to/Slicer python Testing/tools/take_screenshots.py    # needs ../shared/data
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from desktop.application import Window
from desktop.test_reading import write_follow_up_mask
from shared_data import DATA, REPOSITORY
from vertebra_fracture.cohort.screening import screen_cohort
from vertebra_fracture.cohort.sources import BatchOptions

OUTPUT_DIRECTORY = REPOSITORY / "Resources" / "Screenshots"
DOCS_DIRECTORY = REPOSITORY / "docs" / "images"
SAMPLE = DATA / "train" / "verse" / "sub-verse004_seg-vert_msk.nii.gz"
SAMPLE_CT = DATA / "extra-ct" / "sub-verse004_ct.nii.gz"
WITH_CT = DATA / "train/verse/sub-verse014_seg-vert_msk.nii.gz", DATA / "more/ct/sub-verse014_ct.nii.gz"
CAPTION_HEIGHT = 38


def save_montage(name, paths):
    """Save the images in `paths` side by side as `name`, each above its file name."""
    images = {Path(path).stem: Image.open(path) for path in paths}
    width, height = next(iter(images.values())).size
    montage = Image.new("RGB", (len(images) * (width + 2) - 2, height + CAPTION_HEIGHT), (18, 20, 25))
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 18)
    for index, (caption, image) in enumerate(images.items()):
        left = index * (width + 2)
        montage.paste(image, (left, 0))
        ImageDraw.Draw(montage).text((left + width / 2, height + CAPTION_HEIGHT / 2), caption, "white", font, "mm")
    montage.save(OUTPUT_DIRECTORY / name)


def reduce_colors(path):
    """Rewrite the PNG file `path` with a palette of 256 colors, which takes a third of the space."""
    image = Image.open(path).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(path, optimize=True)


def screen_sample_cohort(temporary_directory):
    """Run `batch` on the VerSe scans that have a CT, and return the results directory."""
    scans = shutil.copytree(DATA / "more" / "ct", temporary_directory / "scans", copy_function=shutil.copyfile)
    scans.chmod(0o700)
    for ct in list(scans.glob("*_ct.nii.gz")):
        shutil.copy(DATA / "train" / "verse" / ct.name.replace("_ct", "_seg-vert_msk"), scans)
    screen_cohort(scans, temporary_directory / "results", BatchOptions(report=False), jobs=1)
    return temporary_directory / "results"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        window = Window(os.environ["SLICER"], Path(temporary_directory))
        try:
            window.call("screenshots.capture_sample", SAMPLE, SAMPLE_CT, OUTPUT_DIRECTORY / "scene.png")
            window.call("screenshots.capture_key_points", OUTPUT_DIRECTORY / "key-points.png")
            save_montage("views.png", window.call("screenshots.capture_view_presets"))
            save_montage("vertebra.png", window.call("screenshots.capture_single_vertebra"))
            window.call(
                "screenshots.capture_follow_up",
                SAMPLE,
                write_follow_up_mask(SAMPLE, "L2", Path(temporary_directory)),
                OUTPUT_DIRECTORY / "prior.png",
            )
            window.call("screenshots.capture_with_ct", *WITH_CT, OUTPUT_DIRECTORY / "ct.png")
            window.call("screenshots.capture_plain_ct", SAMPLE_CT, DOCS_DIRECTORY / "plain-ct.png")
            results = screen_sample_cohort(Path(temporary_directory))
            window.call("cohort.take_screenshot", results, DOCS_DIRECTORY / "worklist.png")
        finally:
            window.quit()
    for name in ("scene", "key-points", "views", "vertebra", "prior", "ct"):
        reduce_colors(OUTPUT_DIRECTORY / f"{name}.png")
    for name in ("plain-ct", "worklist"):
        reduce_colors(DOCS_DIRECTORY / f"{name}.png")
