"""Which fractals a volume holds, which volumes are held out, and the colours. Draws as ScaFFold draws."""

import random

import numpy as np

from workloads.scaffold.data.fractals import INSTANCES
from workloads.scaffold.data.spec import DatasetSpec


def contents(spec: DatasetSpec) -> np.ndarray:
    """[volume, fractal] is a category and an instance, in the order of painting."""
    stream = random.Random(spec.dataset_seed)
    rows = [
        (category, instance)
        for category in range(spec.n_categories)
        for drawn in range(0, spec.instances_per_category, INSTANCES)
        for instance in stream.sample(range(INSTANCES), min(INSTANCES, spec.instances_per_category - drawn))
    ]
    table = np.array(rows)
    np.random.RandomState(spec.dataset_seed).shuffle(table)
    return table.reshape(spec.volumes, spec.n_fracts_per_vol, 2)


def split(spec: DatasetSpec) -> tuple[list[int], list[int]]:
    """The training and the validation volumes, each ordered as text, like ScaFFold's file names."""
    held_out = set(random.Random(spec.dataset_seed).sample(range(spec.volumes), spec.validation_volumes))
    return sorted(set(range(spec.volumes)) - held_out, key=str), sorted(held_out, key=str)


def colours(spec: DatasetSpec) -> np.ndarray:
    """RGB by label. The background is black."""
    foreground = np.random.RandomState(spec.dataset_seed).random_sample((spec.n_categories, 3))
    return np.vstack([np.zeros(3), foreground]).astype(np.float32)
