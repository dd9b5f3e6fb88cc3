"""What training needs of a dataset, however it is stored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Region = tuple[slice, slice, slice]


@dataclass
class Dataset(ABC):
    folder: Path
    edge: int
    training: list[int]
    validation: list[int]
    fingerprint: str
    stored_bytes: int

    @abstractmethod
    def read(self, volume: int, region: Region, rgb_DHWC: np.ndarray, labels_DHW: np.ndarray) -> None:
        """Fill two contiguous arrays of zeros with a region of a volume, reading no more of it than needed."""
