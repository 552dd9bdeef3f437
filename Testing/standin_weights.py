"""Tiny nnU-Net directories on which TotalSegmentator's real code runs offline.

Each voxel gets the structure whose HU is nearest its own, so they segment only `create_coded_ct`. They test the
integration, not segmentation quality. Set TOTALSEG_WEIGHTS_PATH to the directory.
"""

import json

import numpy as np

from vertebra_fracture.core.volume import Volume
from vertebra_fracture.ct.installation import select_models
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS

STRUCTURE_HU = {
    "pancreas": 150,
    "vertebrae_T11": 300,
    "vertebrae_T12": 400,
    "vertebrae_L1": 500,
    "vertebrae_L2": 600,
    "vertebrae_L3": 700,
}
FINE_SPACING_MM = 1.5  # at any other, resampling blurs the edges into the other structures' HU
_NETWORK = {
    "n_stages": 2,
    "features_per_stage": [1, 1],
    "kernel_sizes": [1, 1],
    "strides": [1, 2],
    "n_conv_per_stage": 1,
    "n_conv_per_stage_decoder": 1,
}


def create_coded_ct(spine):
    """Return a CT of a synthetic spine with levels among T11 to L3, with each vertebra at its STRUCTURE_HU."""
    hu = np.full(spine.voxels.shape, -40, np.int16)
    hu[:2] = -1000
    for level, number in VERSE_NUMBERS.items():
        hu[spine.voxels == number] = STRUCTURE_HU.get(f"vertebrae_{level}", 0)
    return Volume(hu, spine.ijk_to_ras)


def get_standin_models():
    """Return the installed TotalSegmentator's models by their role."""
    models = select_models()
    [vertebrae], [organs] = models.parts, select_models(["pancreas"]).parts
    return {"locator": models.locator, "vertebrae": vertebrae, "bodies": models.bodies, "organs": organs}


def write_standin_weights(directory, roles=("locator", "vertebrae", "bodies"), shift=0):
    """Write the models with `roles`. The bodies' model labels each vertebra `shift` levels lower than the others."""
    for role in roles:
        model, is_bodies_model = get_standin_models()[role], role == "bodies"
        last = max(number for number, name in model.names.items() if name in STRUCTURE_HU) + shift * is_bodies_model
        labels = ["background", *(model.names[number] for number in range(1, last + 1))]
        network = _build_eroding_network(labels, shift) if is_bodies_model else None
        write_model(directory.joinpath(*model.directory.parts[-2:]), labels, model.spacing_mm, network)
    return directory


def write_model(directory, labels, spacing_mm=FINE_SPACING_MM, network=None):
    """Write one model directory. Like a real checkpoint, its checkpoint also has numpy scalars and a device."""
    import torch

    (directory / "fold_0").mkdir(parents=True)
    numbers = {name: number for number, name in enumerate(labels)}
    dataset = {"channel_names": {"0": "CT"}, "labels": numbers, "file_ending": ".nii.gz"}
    weights, shape = network or (_build_nearest_hu_network(labels), _NETWORK)
    (directory / "dataset.json").write_text(json.dumps(dataset))
    (directory / "plans.json").write_text(json.dumps(_build_plans(directory.parent.name, spacing_mm, shape)))
    checkpoint = {
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres", "device": torch.device("cuda")},
        "network_weights": weights.state_dict(),
        "_best_ema": np.float64(0.5),
    }
    torch.save(checkpoint, directory / "fold_0" / "checkpoint_final.pth")
    return directory


def _build_eroding_network(labels, shift):
    """Build a network that labels where the local mean of |HU - h| is under 25, eroding like the real one."""
    import torch
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    structures = [
        (number + shift, STRUCTURE_HU[name] / 100) for number, name in enumerate(labels) if name in STRUCTURE_HU
    ]
    width = 2 * len(structures)
    shape = _NETWORK | {"features_per_stage": [width, 1], "kernel_sizes": [3, 1], "n_conv_per_stage": 2}
    network = PlainConvUNet(1, conv_op=torch.nn.Conv3d, num_classes=len(labels), nonlin=torch.nn.ReLU, conv_bias=True,
                            **shape).requires_grad_(False)  # fmt: skip
    for parameter in network.parameters():
        parameter.zero_()
    first, second = (block.conv for block in network.encoder.stages[0][0].convs)
    head = network.decoder.seg_layers[0]
    head.bias[1:] = -1
    for index, (number, level) in enumerate(structures):
        first.weight[2 * index : 2 * index + 2, 0, 1, 1, 1] = torch.tensor([1, -1])
        first.bias[2 * index : 2 * index + 2] = torch.tensor([-level, level])
        second.weight[index, 2 * index : 2 * index + 2] = 1 / 27
        network.decoder.stages[0].convs[0].conv.weight[index, width + index] = 1 / 27
        head.weight[number, index], head.bias[number] = -1, 0.25
    return network, shape | {"nonlin": "torch.nn.ReLU", "conv_bias": True}


def _build_nearest_hu_network(labels):
    """Passes x = HU / 100 along the skip connection. The logit 2hx - h^2 is largest for the nearest h."""
    import torch
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    network = PlainConvUNet(1, conv_op=torch.nn.Conv3d, num_classes=len(labels), **_NETWORK).requires_grad_(False)
    for parameter in network.parameters():
        parameter.zero_()
    network.encoder.stages[0][0].convs[0].conv.weight.fill_(1)
    network.decoder.stages[0].convs[0].conv.weight[0, 1] = 1
    head = network.decoder.seg_layers[0]
    head.bias[1:] = -100
    for number, name in enumerate(labels):
        if name in STRUCTURE_HU:
            head.weight[number], head.bias[number] = 2 * STRUCTURE_HU[name] / 100, -((STRUCTURE_HU[name] / 100) ** 2)
    return network


def _build_plans(name, spacing_mm, network):
    configuration = {
        "data_identifier": "standin",
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [48, 48, 48],
        "spacing": [spacing_mm] * 3,
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": network | {"conv_op": "torch.nn.Conv3d"},
            "_kw_requires_import": ["conv_op", *["nonlin"] * ("nonlin" in network)],
        },
    }
    for kind in ("data", "seg", "probabilities"):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": 1, "force_separate_z": None}
    intensities = {"mean": 0, "std": 100, "percentile_00_5": -100, "percentile_99_5": 1000}
    return {
        "dataset_name": name,
        "plans_name": "nnUNetPlans",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "image_reader_writer": "NibabelIOWithReorient",
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": intensities},
        "configurations": {"3d_fullres": configuration},
    }
