"""Point clouds of iterated function systems, and the voxels that they fall in.

A system is a 2 x 13 table. Each row is an affine map: a row-major 3 x 3 matrix, an offset, and its probability.
Axes: P points. Clouds are 3 x P.
"""

import hashlib
import struct

import numpy as np

from workloads.config.errors import SettingError
from workloads.scaffold.data.spec import DatasetSpec, Era

INSTANCES = 145
SYSTEM_SHAPE = (2, 13)

_FACTORS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6)
_REPAIR_STRENGTHS = (1.0, 0.5, 0.25, 0.1, 0.0)
_DIVERGED = 1e10
_EPSILON = 1e-6
_WORD_STEPS = 8
_CHUNK_STEPS = 2**16


def orbit_seed(*keys: int) -> int:
    digest = hashlib.blake2b(struct.pack(f"<{len(keys)}Q", *keys), digest_size=8).digest()
    return int.from_bytes(digest[:4], "little")


def orbit(system: np.ndarray, points: int, seed: int) -> np.ndarray:
    """The origin, then each point's image under a map drawn at random. `points` is a power of two.

    Affine maps compose, so eight steps are one look-up in a table, and a scan finds where each eight begin.
    """
    stream = np.random.RandomState(seed)
    steps = max(_WORD_STEPS, min(points, _CHUNK_STEPS))
    cloud_3P = np.zeros((3, max(points, steps) + 1))
    with np.errstate(over="ignore", invalid="ignore"):
        prefixes = _word_prefixes(system)
        whole_words = np.ascontiguousarray(prefixes[:, -1])
        to_points = prefixes[:, :, :3].reshape(len(prefixes), -1, 4)
        for start in range(0, points, steps):
            words = np.packbits(stream.random_sample(steps) >= system[0, 12], bitorder="little")
            beginnings = _states_before(whole_words[words], np.append(cloud_3P[:, start], 1.0))
            cloud_3P[:, start + 1 : start + 1 + steps] = (to_points[words] @ beginnings).reshape(steps, 3).T
    return cloud_3P[:, :points]


def is_valid(cloud_3P: np.ndarray) -> bool:
    low, high = cloud_3P.min(1), cloud_3P.max(1)
    return bool(np.all((low >= -_DIVERGED) & (high <= _DIVERGED) & (low < high)))


def instance(spec: DatasetSpec, system: np.ndarray, category: int, number: int) -> np.ndarray:
    """Instance 0 is the system itself. The others scale one coefficient, more weakly if the orbit diverges."""
    column, step = divmod(number - 1, len(_FACTORS))
    for strength in _REPAIR_STRENGTHS:
        varied = system.copy()
        if number:
            varied[:, column] *= 1 + strength * (_FACTORS[step] - 1)
        cloud_3P = orbit(varied, spec.points_per_fractal, orbit_seed(spec.dataset_seed, category, number))
        if is_valid(cloud_3P):
            return cloud_3P
    raise SettingError(
        f"category {category} gives no bounded fractal at workload.problem_scale={spec.problem_scale}. "
        "Choose another workload.dataset_seed or workload.fract_base_dir"
    )


def voxelise(cloud_3P: np.ndarray, edge: int, era: Era) -> np.ndarray:
    """Each point's depth, height and width. The report era fills the cube; the current one keeps proportions."""
    if era == "current":
        cloud_3P = cloud_3P.astype(np.float32)
    shifted_3P = cloud_3P - cloud_3P.min(1, keepdims=True)
    extents = shifted_3P.max(1, keepdims=True)
    if era == "report":
        scaled_3P = shifted_3P * edge / (extents + _EPSILON)
    else:
        scaled_3P = shifted_3P * edge / (extents.max() + np.float32(_EPSILON))
        scaled_3P += (edge - scaled_3P.max(1, keepdims=True)) / 2
    return scaled_3P.astype(np.int64).clip(0, edge - 1)


def _word_prefixes(system: np.ndarray) -> np.ndarray:
    """[word, j] is the 4 x 4 matrix of the first j + 1 steps that the word's bits choose, lowest bit first."""
    maps = np.zeros((2, 4, 4))
    maps[:, :3, :3], maps[:, :3, 3], maps[:, 3, 3] = system[:, :9].reshape(2, 3, 3), system[:, 9:12], 1
    prefixes = np.empty((2**_WORD_STEPS, _WORD_STEPS, 4, 4))
    composed = np.eye(4)[None]
    for step in range(_WORD_STEPS):
        composed = (maps[:, None] @ composed).reshape(-1, 4, 4)
        prefixes.reshape(-1, len(composed), _WORD_STEPS, 4, 4)[:, :, step] = composed
    return prefixes


def _states_before(maps: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The column vector that each map is applied to, when they are applied in turn to `first`."""
    if len(maps) == 1:
        return first.reshape(1, 4, 1)
    states = np.empty((len(maps), 4, 1))
    states[::2] = _states_before(maps[1::2] @ maps[::2], first)
    states[1::2] = maps[::2] @ states[::2]
    return states
