"""Mixed precision in bfloat16, whose range needs no loss scaling."""

import torch


def create_autocast(precision: str, device: torch.device) -> torch.autocast:
    """Return the autocast context for `precision`, one of PRECISIONS."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    if precision == "mixed" or (precision == "auto" and has_bfloat16):
        return torch.autocast(device.type, torch.bfloat16)
    return torch.autocast(device.type, enabled=False)
