import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import torch

from tests.workloads.scaffold.trials import listing, quiet, read, tiny, upstream_bytes
from workloads.config.errors import SettingError
from workloads.scaffold.data import categories, composition, fractals, stored
from workloads.scaffold.data.loader import Loader, training_share, validation_share
from workloads.scaffold.data.obtain import obtain

VERSION_1 = Path(__file__).parent / "fixtures" / "dataset-v1"
SPEC = tiny().dataset


@pytest.fixture(scope="module")
def ours():
    return stored.open_stored(VERSION_1)


def regions(edge, shards):
    return product(*([slice(at, at + edge // count) for at in range(0, edge, edge // count)] for count in shards))


def write_upstream(folder, dataset, version, pieces=None):
    """`dataset` as ScaFFold would have stored it."""
    for split, volumes in (("training", dataset.training), ("validation", dataset.validation)):
        for kind in ("volumes", "masks"):
            (folder / kind / split).mkdir(parents=True)
        for volume, (index, region) in product(volumes, enumerate(regions(16, pieces or (1, 1, 1)))):
            rgb, labels = read(dataset, volume, region)
            stem = f"{volume}_shard{index:06d}" if pieces else volume
            np.save(folder / f"volumes/{split}/{stem}.npy", rgb if version == 1 else rgb.transpose(3, 0, 1, 2).copy())
            np.save(folder / f"masks/{split}/{stem}_mask.npy", labels.astype(np.uint16))
    rows = [[volume, *row.ravel()] for volume, row in enumerate(composition.contents(SPEC))]
    (folder / "volumes_contents.csv").write_text("".join(",".join(map(str, row)) + "\r\n" for row in rows))
    (folder / "train_unique_mask_vals").write_text("would fail to unpickle")
    if version > 1:
        subset = {"problem_scale": 4, "n_categories": 2, "seed": 523} | ({"dc_num_shards": pieces} if pieces else {})
        (folder / "meta.yaml").write_text(f"dataset_format_version: {version}\nconfig_subset: {json.dumps(subset)}\n")
    return folder


def test_a_dataset_of_version_1_still_opens(ours):
    rgb, labels = read(ours, 0)
    assert (ours.edge, ours.training, ours.validation) == (16, [0, 1, 2, 3, 5], [4, 6, 7])
    assert np.bincount(labels.ravel()).tolist() == [4048, 32, 16]
    assert np.argwhere(labels)[[0, -1]].tolist() == [[0, 8, 12], [15, 15, 10]]
    assert np.array_equal(rgb, composition.colours(SPEC)[labels])


def test_the_same_settings_still_give_the_same_data(ours, tmp_path):
    assert obtain(SPEC, tmp_path, quiet).dataset.fingerprint == ours.fingerprint


@pytest.mark.parametrize("scale", [4, 6])
def test_every_shard_is_its_part_of_the_painted_volume(tmp_path, scale):
    spec = tiny(problem_scale=scale).dataset
    dataset, systems = obtain(spec, tmp_path, quiet).dataset, categories.search(spec, quiet)
    assert dataset.stored_bytes <= spec.most_bytes < upstream_bytes(spec) / 20
    stream = np.random.default_rng(scale)
    for volume, row in enumerate(composition.contents(spec).tolist()):
        painted = np.zeros((spec.edge,) * 3, np.uint8)
        for category, number in row:
            cloud = fractals.instance(spec, systems[category], category, number)
            painted[tuple(fractals.voxelise(cloud, spec.edge, "current"))] = category + 1
        for region in regions(spec.edge, stream.choice([1, 2, 8], 3, p=[0.4, 0.4, 0.2])):
            assert np.array_equal(read(dataset, volume, region)[1], painted[region])


def test_a_dataset_is_reused_and_each_setting_has_its_own(tmp_path):
    obtain(SPEC, tmp_path, quiet)
    obtain(SPEC, tmp_path, lambda *_: pytest.fail("it was generated again"))
    for change in ({"val_split": 50}, {"normalize": 1.1}, {"dataset_seed": 1}):
        obtain(tiny(**change).dataset, tmp_path, quiet)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_damaged_cache_is_repaired_and_other_files_stay(tmp_path):
    folder = obtain(SPEC, tmp_path, quiet).dataset.folder
    (folder / "mine.txt").write_text("keep")
    before = listing(tmp_path)
    (folder / "3.npy").write_bytes(b"cut")
    obtain(SPEC, tmp_path, quiet)
    assert listing(tmp_path) == before


def test_an_interrupted_build_leaves_nothing(tmp_path):
    def interrupt(label, done, total):
        if label == "generating volumes" and done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        obtain(SPEC, tmp_path, interrupt)
    assert list(tmp_path.iterdir()) == []


def test_only_our_own_abandoned_builds_are_cleared(tmp_path):
    for name in (".sweepbench-building-old", ".sweepbench-building-running", ".tmp_theirs"):
        (tmp_path / name).mkdir()
        if "running" not in name:
            os.utime(tmp_path / name, (0, 0))
    obtain(SPEC, tmp_path, quiet)
    assert {path.name for path in tmp_path.glob(".*")} == {".sweepbench-building-running", ".tmp_theirs"}


def test_two_trials_can_build_the_same_dataset_at_once(ours, tmp_path):
    both_building = Barrier(2)

    def meet(label, done, total):
        if label == "generating volumes" and done == 1:
            both_building.wait(timeout=60)

    with ThreadPoolExecutor(2) as pool:
        built = list(pool.map(lambda _: obtain(SPEC, tmp_path, meet).dataset.fingerprint, range(2)))
    assert built == [ours.fingerprint] * 2
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SettingError, match=r"cannot write a dataset under .*file"):
        obtain(SPEC, tmp_path / "file", quiet)


def test_a_named_dataset_must_fit_the_settings_and_is_never_overwritten(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "copy")
    with pytest.raises(SettingError, match="problem_scale=4, not 5"):
        obtain(tiny(problem_scale=5).dataset, folder, quiet)
    with pytest.raises(SettingError, match="will not overwrite"):
        obtain(SPEC, folder, quiet, from_scratch=True)
    manifest = folder / stored.MANIFEST
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(SettingError, match="version 2, and this sweepbench reads version 1"):
        obtain(SPEC, folder, quiet)


def test_categories_come_from_a_scaffold_library(tmp_path):
    systems = categories.search(tiny(dataset_seed=9).dataset, quiet)
    folder = tmp_path / "library/var0.15/3DIFS_param"
    folder.mkdir(parents=True)
    for category, system in enumerate(systems):
        np.savetxt(folder / f"{category:06d}.csv", system, delimiter=",")
    dataset = obtain(SPEC, tmp_path, quiet, library=tmp_path / "library").dataset
    assert json.loads((dataset.folder / stored.MANIFEST).read_text())["systems"] == systems.tolist()
    assert dataset.folder != obtain(SPEC, tmp_path, quiet).dataset.folder


@pytest.mark.parametrize(("version", "pieces"), [(1, None), (2, None), (3, (1, 1, 2)), (4, None), (5, (2, 1, 4))])
def test_scaffolds_datasets_are_found_and_read_in_place(ours, tmp_path, version, pieces):
    folder = write_upstream(tmp_path / "0123456789ab/20260101-000000__abc", ours, version, pieces)
    before = listing(tmp_path)
    for root in (tmp_path, folder):
        theirs = obtain(SPEC, root, quiet).dataset
        assert (theirs.folder, theirs.training, theirs.validation) == (folder, ours.training, ours.validation)
    for volume, region in product((ours.training[0], ours.validation[0]), regions(16, (4, 2, 1))):
        for got, expected in zip(read(theirs, volume, region), read(ours, volume, region), strict=True):
            assert np.array_equal(got, expected)
    assert listing(tmp_path) == before


@pytest.mark.parametrize("version", [1, 4])
def test_a_scaffold_dataset_of_other_settings_is_left_alone(ours, tmp_path, version):
    write_upstream(tmp_path / "0123456789ab/20260101-000000__abc", ours, version)
    obtained = obtain(tiny(dataset_seed=1).dataset, tmp_path, quiet)
    assert isinstance(obtained.dataset, stored.StoredDataset)
    assert "none was used" in obtained.notes[0]


def test_version_1_numbers_classes_by_their_place_in_the_split(ours, tmp_path):
    write_upstream(tmp_path, ours, 1)
    (tmp_path / "volumes_contents.csv").write_text("".join(f"{volume},1,0\n" for volume in range(8)))
    np.save(tmp_path / f"masks/training/{ours.training[0]}_mask.npy", np.full((16, 16, 16), 2))
    assert (read(obtain(SPEC, tmp_path, quiet).dataset, ours.training[0])[1] == 1).all()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{"pickled": 1}], dtype=object), "cannot read .* as an array of numbers"),
        (np.zeros((8, 8, 8)), r"not numbers \(16, 16, 16\)"),
        (np.full((16, 16, 16), 9), "labels outside 0 to 2"),
    ],
)
def test_a_bad_mask_is_named(ours, tmp_path, array, message):
    write_upstream(tmp_path, ours, 4)
    np.save(tmp_path / f"masks/validation/{ours.validation[0]}_mask.npy", array)
    with pytest.raises(SettingError, match=message):
        read(obtain(SPEC, tmp_path, quiet).dataset, ours.validation[0])


@pytest.mark.parametrize(("count", "replicas"), [(7, 1), (7, 3), (8, 4), (5, 5)])
def test_replicas_share_training_evenly_and_validation_exactly(count, replicas):
    volumes = list(range(10, 10 + count))
    training = [training_share(volumes, 3, replica, replicas) for replica in range(replicas)]
    assert {len(share) for share in training} == {-(-count // replicas)}
    assert {volume for share in training for volume in share} == set(volumes)
    assert [volume for each in range(replicas) for volume in validation_share(volumes, each, replicas)] == volumes


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_batches_come_in_order_and_the_last_is_short(ours, threads):
    region = (slice(0, 16), slice(8, 16), slice(0, 16))
    batches = list(Loader(ours, region, range(7), 3, 2, threads, torch.device("cpu")))
    assert [len(batch) for batch in batches] == [2, 2, 2, 1]
    expected = np.stack([read(ours, volume, region)[0] for volume in range(7)])
    assert np.array_equal(torch.cat([batch.volume_NCDHW for batch in batches]).movedim(1, -1), expected)
