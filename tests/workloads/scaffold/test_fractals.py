from dataclasses import replace

import numpy as np
import pytest

from tests.workloads.scaffold.trials import quiet, tiny, upstream_bytes
from workloads.config.errors import SettingError
from workloads.scaffold.data import categories, composition, fractals
from workloads.scaffold.settings import ScaffoldSettings


def stepwise_orbit(system, points, seed):
    cloud = [np.zeros(3)]
    for draw in np.random.RandomState(seed).random_sample(points - 1):
        row = system[0 if draw < system[0, 12] else 1]
        cloud.append(row[:9].reshape(3, 3) @ cloud[-1] + row[9:12])
    return np.array(cloud).T


def contracting(seed):
    system = np.random.default_rng(seed).uniform(-0.5, 0.5, (2, 13))
    system[:, 12] = 0.3, 0.7
    return system


@pytest.mark.parametrize("points", [2, 16, 128, 1024])
def test_an_orbit_is_what_one_step_at_a_time_gives(points, monkeypatch):
    monkeypatch.setattr(fractals, "_CHUNK_STEPS", 256)
    for seed in range(5):
        system = contracting(seed)
        assert np.allclose(fractals.orbit(system, points, seed), stepwise_orbit(system, points, seed), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "sizes", "gib", "first_volume", "lowest_held_out", "colour"),
    [
        (
            {"era": "report", "problem_scale": 8, "dataset_seed": 42, "val_split": 25},
            *((180, 60), 52.5, [[2, 50], [2, 116], [0, 79]], [1, 6, 7, 8, 11, 20], [0.3745, 0.9507, 0.7320]),
        ),
        ({}, (168, 72), 6.6, [[2, 70], [0, 120], [2, 71]], [2, 6, 8, 10, 13, 25], [0.0338, 0.0645, 0.4033]),
    ],
)
def test_volumes_split_and_colours_are_scaffolds(settings, sizes, gib, first_volume, lowest_held_out, colour):
    spec = ScaffoldSettings(**settings).dataset
    training, validation = composition.split(spec)
    assert (len(training), len(validation)) == sizes
    assert sorted(validation)[:6] == lowest_held_out
    assert validation.index(lowest_held_out[4]) < validation.index(6)
    assert composition.contents(spec)[0].tolist() == first_volume
    assert composition.colours(spec)[1] == pytest.approx(colour, abs=1e-4)
    assert round(upstream_bytes(spec) / 2**30, 1) == gib


def test_more_instances_than_exist_are_drawn_in_blocks():
    table = composition.contents(tiny(n_categories=1, n_instances_used_per_fractal=300).dataset)
    assert set(np.bincount(table[..., 1].ravel())) == {2, 3}


def test_the_current_era_keeps_proportions_and_the_report_era_stretches():
    cloud = np.array([[0.0, 4.0], [0.0, 1.9], [1.0, 1.9]])
    assert fractals.voxelise(cloud, 16, "current").tolist() == [[0, 15], [4, 11], [6, 9]]
    assert fractals.voxelise(cloud, 16, "report").tolist() == [[0, 15]] * 3


def test_an_instance_scales_one_column_of_both_maps():
    spec, system = tiny().dataset, contracting(0)
    varied = system.copy()
    varied[:, 1] *= 0.5
    expected = stepwise_orbit(varied, 16, fractals.orbit_seed(spec.dataset_seed, 1, 14))
    assert np.allclose(fractals.instance(spec, system, 1, 14), expected)


def test_a_diverging_instance_is_weakened_until_it_is_bounded():
    spec = tiny(problem_scale=6).dataset
    system = np.array([[0.9, 0, 0, 0, 0.5, 0, 0, 0, 0.5, sign, sign, sign, 0.5] for sign in (1, -1)])
    repaired = system.copy()
    repaired[:, 0] *= 1.06
    expected = stepwise_orbit(repaired, 1024, fractals.orbit_seed(spec.dataset_seed, 0, 12))
    assert np.allclose(fractals.instance(spec, system, 0, 12), expected)


def test_each_era_takes_the_variance_along_its_own_axis():
    on_the_diagonal, off_it = np.array([[-1.0, 1]] * 3), np.array([[-1.0, 1], [1, -1], [-1, 1]])
    current, report = tiny().dataset, tiny(era="report").dataset
    assert categories.spread(on_the_diagonal, current) == 1
    assert categories.spread(on_the_diagonal, report) == 0
    assert categories.spread(off_it, report) == pytest.approx(8 / 9)


def test_the_search_takes_the_first_candidates_that_pass():
    spec = tiny(problem_scale=5).dataset
    expected, attempt = [], 0
    while len(expected) < 2:
        system = np.random.default_rng(np.random.SeedSequence((523, 0, attempt))).uniform(-1, 1, (2, 13))
        volumes = [abs(np.linalg.det(row[:9].reshape(3, 3))) for row in system]
        system[:, 12] = np.divide(volumes, sum(volumes))
        cloud = stepwise_orbit(system, 128, fractals.orbit_seed(523, 0, attempt))
        if abs(cloud).max() <= 1e10 and all((2 * axis / np.ptp(axis)).var() > 0.15 for axis in cloud):
            expected.append(system)
        attempt += 1
    assert np.allclose(categories.search(spec, quiet), expected)


def test_a_hopeless_search_ends(monkeypatch):
    monkeypatch.setitem(categories._MOST_FRUITLESS_BLOCKS, "current", 2)
    with pytest.raises(SettingError, match=r"none of 32 .*variance_threshold=0\.99"):
        categories.search(replace(tiny().dataset, variance_threshold=0.99), quiet)
