"""Write volumes as other programs do, and compare masks in world space."""

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def convert_to_simpleitk(volume):
    """Convert a volume with voxels (I, J, K) or (I, J, K, layers)."""
    voxels = volume.voxels
    image = sitk.GetImageFromArray(np.swapaxes(voxels, 0, 2), isVector=voxels.ndim == 4)
    ijk_to_lps = RAS_TO_LPS @ volume.ijk_to_ras
    image.SetSpacing(volume.spacing_mm.tolist())
    image.SetDirection((ijk_to_lps[:3, :3] / volume.spacing_mm).ravel().tolist())
    image.SetOrigin(ijk_to_lps[:3, 3].tolist())
    return image


def write_series(ct, directory, prefix="IM", **tags):
    """Write one DICOM file per slice, with shuffled names. Return the datasets and the paths, in slice order."""
    directory.mkdir(parents=True, exist_ok=True)
    ijk_to_lps, spacing_mm = RAS_TO_LPS @ ct.ijk_to_ras, ct.spacing_mm
    common_tags = {
        "SOPClassUID": CTImageStorage, "Modality": "CT", "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(),
        "PatientID": "phantom", "PatientName": "Synthetic^Phantom", "PatientBirthDate": "", "PatientSex": "",
        "StudyID": "1", "StudyDate": "", "StudyTime": "", "AccessionNumber": "", "SeriesNumber": 1,
        "Manufacturer": "", "ReferringPhysicianName": "",
        "Columns": ct.voxels.shape[0], "Rows": ct.voxels.shape[1], "SamplesPerPixel": 1, "PixelRepresentation": 0,
        "PhotometricInterpretation": "MONOCHROME2", "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15,
        "RescaleIntercept": -2048, "RescaleSlope": 1, "SliceThickness": _format_decimals(spacing_mm)[2],
        "PixelSpacing": _format_decimals(spacing_mm[[1, 0]]),
        "ImageOrientationPatient": _format_decimals((ijk_to_lps[:3, :2] / spacing_mm[:2]).T.ravel()),
    }  # fmt: skip
    slices, paths = [], []
    for k, number in enumerate(np.random.default_rng(0).permutation(ct.voxels.shape[2])):
        dataset = Dataset()
        dataset.update(common_tags | tags)
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), int(number)
        dataset.ImagePositionPatient = _format_decimals((ijk_to_lps @ [0, 0, k, 1])[:3])
        dataset.PixelData = (ct.voxels[:, :, k].T + 2048).astype("<u2").tobytes()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(directory / f"{prefix}{number:04}")
        dataset.save_as(paths[-1], enforce_file_format=True)
        slices.append(dataset)
    return slices, paths


def compute_moments(volume):
    """Return the count, mean and covariance in RAS of the foreground voxels, which are independent of axis order."""
    points_ras = volume.get_foreground_points_ras()
    return [len(points_ras), *points_ras.mean(axis=0), *np.cov(points_ras.T).ravel()]


def assert_masks_match(masks, label_map, levels):
    """Assert that `masks` have the voxels of `label_map`. `levels` maps its label numbers to levels."""
    assert [mask.level for mask in masks] == list(levels.values())
    for mask, number in zip(masks, levels, strict=True):
        expected = type(label_map)(label_map.voxels == number, label_map.ijk_to_ras)
        np.testing.assert_allclose(compute_moments(mask.volume), compute_moments(expected), atol=0.02)


def _format_decimals(values):
    return [f"{value:.6f}" for value in values]
