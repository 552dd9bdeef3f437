"""The network that scores a vertebra's mask and repairs it."""

from enum import IntEnum
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

DEFAULT_REPAIR_WEIGHTS = Path(__file__).with_name("repair.safetensors")
WEIGHTS_METADATA = {"format": "vertebra-fracture-repair", "format_version": "1", "license": "CC-BY-SA-4.0"}

VOXEL_MM = 2.0
CROP_SIZE = 40  # voxels along each of the axes right, anterior and superior
BODY_OFFSET_MM = (0.0, 8.0, 0.0)  # of the body's center from the crop's, so that the crop includes the arch
CT_WINDOW_HU = (-200.0, 1000.0)
BODY_REGIONS = ((slice(6, 34), slice(13, 36)), (slice(12, 28), slice(17, 31)))  # axial boxes: whole body, and center
STATISTIC_COUNT = len(BODY_REGIONS) * 2 * 5


class Score(IntEnum):
    """The columns of the network's scores. Each is the logit of a probability."""

    QUALITY = 0  # the body's heights are correct after the repair
    DAMAGE = 1  # the body's mask is wrong before the repair
    TRUNCATION = 2  # the scan ends inside the body
    COLLAPSE = 3  # the true body has lost a quarter of its height


def normalize_ct(ct_hu: Tensor) -> Tensor:
    """Map Hounsfield units to [0.25, 1.25]. The value 0 is reserved for voxels without a CT."""
    low_hu, high_hu = CT_WINDOW_HU
    return 0.25 + ((ct_hu - low_hu) / (high_hu - low_hu)).clamp(0, 1)


def _build_block(in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3) -> nn.Sequential:
    convolution = nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels), nn.ReLU(inplace=True))


class RepairNetwork(nn.Module):
    """A U-Net whose encoder alone gives the scores, so that an undamaged mask does not pay for the decoder.

    A crop (B, 3, 40, 40, 40) holds the occupancy of the vertebra's label, that of all other labels, and the CT.
    """

    def __init__(self, widths: tuple[int, int, int] = (16, 40, 72)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.encode_fine = _build_block(3, fine, stride=2, kernel_size=4)
        self.encode_middle = nn.Sequential(_build_block(fine, middle, stride=2), _build_block(middle, middle))
        self.encode_coarse = nn.Sequential(_build_block(middle, coarse, stride=2), _build_block(coarse, coarse))
        self.score_head = nn.Sequential(
            _build_block(coarse, middle, stride=2),
            nn.Flatten(),
            nn.Linear(middle * (CROP_SIZE // 16 + 1) ** 3, 96),
            nn.ReLU(inplace=True),
            nn.Linear(96, len(Score)),
        )
        self.decode_coarse = nn.Sequential(_build_block(coarse, coarse), nn.ConvTranspose3d(coarse, middle, 2, 2))
        self.decode_middle = nn.Sequential(_build_block(middle, middle), nn.ConvTranspose3d(middle, fine, 2, 2))
        self.decode_fine = nn.Sequential(
            _build_block(fine, fine), _build_block(fine, fine), nn.ConvTranspose3d(fine, 3, 2, 2)
        )
        self.refinement_head = nn.Sequential(
            nn.Linear(len(Score) + STATISTIC_COUNT, 48), nn.SiLU(), nn.Linear(48, len(Score))
        )
        self.gate_bias = nn.Parameter(torch.tensor([3.0, -4.0, -5.0]).reshape(1, 3, 1, 1, 1))  # starts as the identity

    def encode(self, crops: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the score logits (B, len(Score)) and the feature maps that `decode` takes."""
        fine = self.encode_fine(crops.contiguous(memory_format=torch.channels_last_3d))
        middle = self.encode_middle(fine)
        coarse = self.encode_coarse(middle)
        return self.score_head(coarse), [fine, middle, coarse]

    def decode(self, features: list[Tensor]) -> Tensor:
        """Return gates (B, 3, 40, 40, 40): the probability that a voxel belongs to the vertebra.

        The three channels apply to a voxel of its own label, of another label and of the background.
        """
        fine, middle, coarse = features
        logits = self.decode_fine(fine + self.decode_middle(middle + self.decode_coarse(coarse)))
        return (logits.float() + self.gate_bias).sigmoid()

    def refine_scores(self, logits: Tensor, crops: Tensor, repaired: Tensor) -> Tensor:
        """Return better score logits, given what the decoder changed and how certain its occupancy `repaired` is."""
        own, repaired = crops[:, 0], repaired.detach()
        uncertainty = torch.minimum(repaired, 1 - repaired) - 0.6 * torch.minimum(own, 1 - own)
        maps = uncertainty, repaired - own - 0.25, own - repaired - 0.25, own, repaired
        thicknesses = torch.stack([values.clamp(min=0).sum(3) for values in maps], dim=1)
        patches = [functional.avg_pool2d(thicknesses[:, :, x, y], 5, 1).flatten(2) for x, y in BODY_REGIONS]
        statistics = torch.cat([values for patch in patches for values in (patch.amax(2), patch.mean(2))], dim=1)
        logits = logits.detach().float()
        return logits + 4 * self.refinement_head(torch.cat([logits / 2, (statistics + 0.03).log()], dim=1))


def apply_gates(crops: Tensor, gates: Tensor) -> Tensor:
    """Return the repaired occupancy (B, X, Y, Z)."""
    own, others = crops[:, 0], crops[:, 1]
    keep, take, add = gates.unbind(1)
    return own * keep + others * take + (1 - own - others).clamp(min=0) * add


def fuse_batch_norms(network: RepairNetwork) -> RepairNetwork:
    """Fold each batch normalization of `network`, which is in evaluation mode, into its convolution, in place."""
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        if isinstance(convolution := block[0], nn.Conv3d) and isinstance(norm := block[1], nn.BatchNorm3d):
            block[0], block[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def serialize_repair_network(network: RepairNetwork, metadata: dict[str, str]) -> bytes:
    """Return the content of a safetensors file in half precision."""
    tensors = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    return save(tensors, WEIGHTS_METADATA | metadata)


def load_repair_network(path: Path = DEFAULT_REPAIR_WEIGHTS) -> RepairNetwork:
    """Load a network for inference on the CPU.

    Raises:
        ValueError: If the file at `path` has another format or format version.
    """
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        for key in ("format", "format_version"):
            if metadata.get(key) != WEIGHTS_METADATA[key]:
                raise ValueError(f"{path} has {key}={metadata.get(key)!r}, expected {WEIGHTS_METADATA[key]!r}")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
        network = RepairNetwork()
    network.load_state_dict(tensors)
    return network.eval().requires_grad_(False)
