"""The processes of a run: a single one, or those that torchrun started."""

import atexit
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from vertebra_fracture.models import select_device

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and rank among the processes that share a batch."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes files and progress."""
        return self.rank == 0

    def reduce_mean(self, value: Tensor) -> float:
        """Return the mean of a scalar over all processes."""
        total = value.detach().clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return total.item() / self.size

    def barrier(self) -> None:
        """Block until all processes have reached this call."""
        if self.size > 1:
            distributed.barrier()


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[ProcessGroup]:
    """Select the device, and join the distributed process group if torchrun started one."""
    device, warnings = select_device(device_name)
    for warning in warnings:
        logger.warning(warning)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if not distributed.is_initialized():  # a process may train several times, but initializes the group once
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    processes = ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    yield processes
    processes.barrier()  # wait until the main process has written its files
