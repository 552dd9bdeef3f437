"""Batches that depend only on the seed and the step, so that a resumed run needs no generator state."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from vertebra_fracture.core import Volume
from vertebra_fracture.morphometry import Sample

from ..data import Dataset
from .processes import ProcessGroup


class BatchSource(Protocol):
    """The training loop's source of batches."""

    @property
    def size(self) -> int:
        """The batch size, summed over all processes."""

    @property
    def seed(self) -> int: ...

    @property
    def processes(self) -> ProcessGroup: ...

    def get_batch(self, step: int) -> Sized:
        """Return this process's part of the batch of `step`."""


@dataclass(frozen=True, eq=False)
class Example:
    """A vertebra in a batch."""

    index: int  # in the data set
    sample: Sample  # with its points in random order
    ct: Volume | None
    rng: np.random.Generator  # per example, so that results do not depend on the process count

    @classmethod
    def from_dataset(cls, dataset: Dataset, index: int, rng: np.random.Generator, with_ct: bool = False) -> "Example":
        """Read the vertebra at `index` and shuffle its points."""
        sample = dataset.read_sample(index)
        shuffled_mm = sample.points_mm.take(rng.permutation(len(sample.points_mm)), axis=0)
        ct = dataset.read_intensities(index) if with_ct else None
        return cls(index, replace(sample, points_mm=shuffled_mm), ct, rng)


@dataclass(frozen=True)
class IndexBatches:
    """Batches of random indices below `count`."""

    count: int
    size: int
    seed: int
    processes: ProcessGroup

    def get_batch(self, step: int) -> list[int]:
        indices = np.random.default_rng([self.seed, step]).choice(self.count, self.size, replace=self.count < self.size)
        return indices[self.processes.rank :: self.processes.size].tolist()


@dataclass(frozen=True)
class ExampleBatches:
    """Batches of a data set's vertebrae."""

    dataset: Dataset
    size: int
    seed: int
    processes: ProcessGroup
    with_ct: bool = False

    def get_batch(self, step: int) -> list[Example]:
        indices = IndexBatches(len(self.dataset), self.size, self.seed, self.processes).get_batch(step)
        slots = range(self.processes.rank, self.size, self.processes.size)
        return [
            Example.from_dataset(self.dataset, index, np.random.default_rng([self.seed, step, slot + 1]), self.with_ct)
            for index, slot in zip(indices, slots, strict=True)
        ]
