import subprocess
import sys

import pytest

from workloads.scaffold import estimate

GIB = 2**30


@pytest.mark.parametrize(
    ("scale", "poolings", "parameters", "flops"),
    [
        (5, 2, 5_423_238, 49_186_603_008),
        (5, 3, 22_400_390, 56_115_593_216),
        (6, 3, 22_400_390, 448_924_745_728),
        (6, 4, 90_302_342, 476_640_706_560),
        (7, 4, 90_302_342, 3_813_125_652_480),
        (7, 5, 361_896_838, 3_923_989_495_808),
        (8, 5, 361_896_838, 31_391_915_966_464),
        (8, 6, 1_448_248_198, 31_835_371_339_776),
    ],
)
def test_counts_are_those_of_scaffolds_networks(scale, poolings, parameters, flops):
    assert estimate.parameters(6, poolings) == parameters
    assert estimate.forward_flops(2**scale, 6, poolings) == flops
    assert estimate.training_flops(2**scale, 6, poolings) == pytest.approx(2.99 * flops, rel=0.002)


def test_the_largest_tensor_is_an_activation_a_weight_or_the_logits():
    assert estimate.largest_tensor_bytes(256, 6, 5, shards=(1, 1, 2)) == 2 * GIB
    assert estimate.largest_tensor_bytes(256, 6, 5, shards=(1, 1, 2), precision="bf16") == GIB
    assert estimate.largest_tensor_bytes(256, 6, 6, shards=(1, 1, 2), precision="fp16") == 4096**2 * 27 * 4
    assert estimate.largest_tensor_bytes(256, 6, 2, 4, batch=2) == 2 * 256**3 * 6 * 4


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    "saving", [{"shards": (2, 1, 1)}, {"precision": "bf16"}, {"activation_checkpointing": True}, {"optimizer": "SGD"}]
)
def test_each_saving_lowers_the_memory(saving, on_gpu):
    usual = estimate.memory_per_rank_bytes(256, 6, 5, on_gpu=on_gpu)
    assert 0.4 * usual < estimate.memory_per_rank_bytes(256, 6, 5, on_gpu=on_gpu, **saving) < usual


def test_sharding_does_not_shrink_weights_gradients_and_adams_state():
    assert estimate.memory_per_rank_bytes(256, 6, 6, shards=(4, 4, 4), precision="fp16") > 21.5 * GIB


@pytest.mark.parametrize("setting", ["precision", "optimizer"])
def test_an_unknown_name_is_refused(setting):
    with pytest.raises(ValueError, match=f"{setting} must be one of .* not 'other'"):
        estimate.memory_per_rank_bytes(32, 6, 2, **{setting: "other"})


def test_it_imports_no_torch(pytestconfig):
    code = "import sys, workloads.scaffold.estimate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath).returncode == 0
