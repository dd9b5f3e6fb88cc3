"""What the plan knows of operations, without torch."""

import subprocess
import sys

import pytest

from workloads.config.errors import SettingError, Unsupported
from workloads.config.settings import Point
from workloads.ops.operation import parse_operation
from workloads.ops.operators import describe
from workloads.ops.settings import ASSORTMENT, OpsSettings


def point(shards=(1, 1, 1)):
    return Point(nodes=1, ranks=8, shards=shards, precision="fp32", epochs=1)


@pytest.mark.parametrize("text", ASSORTMENT)
def test_an_operation_is_printed_as_it_is_written(text):
    assert str(parse_operation(text)) == text


def test_the_work_of_a_convolution():
    call = describe(parse_operation("conv2d 2x3x8x8 out:5 kernel:3 stride:2 padding:1"))
    assert call.output == (2, 5, 4, 4)
    assert call.flops_in("forward") == 2 * 160 * 27
    assert call.flops_in("backward") == 4 * 160 * 27
    assert call.bytes_in("forward", 2) == 2 * (384 + 135 + 160)
    assert call.bytes_in("backward", 2) == 2 * (2 * 384 + 2 * 135 + 160)


def test_a_first_layer_computes_one_gradient():
    call = describe(parse_operation("conv2d 2x3x8x8 out:5 kernel:3 input_gradient:0"))
    assert call.flops_in("backward") == call.flops_in("forward")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "cannot read"),
        ("conv2d", "cannot read"),
        ("conv2d 1x2x3x4 kernel=3", "cannot read"),
        ("conv2 1x2x3x4 kernel:3", "Did you mean conv"),
        ("conv2d 1x2x3 kernel:3", "needs 4 axes"),
        ("conv2d 1x2x3x4", "needs kernel:N"),
        ("conv2d 1x2x3x4 kernel:3 strid:2", "Did you mean stride"),
        ("conv2d 1x2x3x4 kernel:3 kernel:1", "twice"),
        ("conv2d 1x2x3x4 kernel:3 stride:0", "at least 1"),
        ("conv2d 1x2x3x4 kernel:1x1x1", "one number, or 2"),
        ("conv2d 1x2x3x4 kernel:5", "result would be empty"),
        ("conv2d 1x6x3x4 kernel:1 groups:4", "must divide"),
        ("relu 3x0", "input is empty"),
        ("sum 3x4 axes:2", "from 0 to 1"),
        ("mul 3x4 other:2x4", "must be 1 or as long"),
        ("max_pool2d 1x1x8x8 kernel:2 padding:2", "half of the kernel"),
    ],
)
def test_a_bad_operation_is_explained(text, said):
    with pytest.raises(SettingError, match=said):
        OpsSettings(operations=[text]).check()


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"from_model": "scaffold", "operations": ["relu 4"]}, "Give one"),
        ({"only": ["conv3"]}, "Did you mean conv3d"),
        ({"problem_scale": 2}, "problem_scale=2"),
    ],
)
def test_bad_settings_are_explained(values, said):
    with pytest.raises(SettingError, match=said):
        OpsSettings(**values).check()


def test_shards_give_the_shape_and_need_no_ranks():
    settings = OpsSettings(from_model="scaffold", problem_scale=8)
    assert settings.preview(point((1, 1, 2))).facts == {"shard_voxels": "256x256x128"}
    settings.model_shards = (2, 4, 1)
    assert settings.preview(point()).facts == {"shard_voxels": "128x64x256"}


@pytest.mark.parametrize(("model", "shards"), [("scaffold", (1, 1, 3)), ("scaffold", (16, 1, 1)), (None, (1, 1, 2))])
def test_an_impossible_split_is_skipped(model, shards):
    with pytest.raises(Unsupported, match="shards="):
        OpsSettings(from_model=model).preview(point(shards))


def test_checking_settings_imports_no_torch():
    program = (
        "import sys; from workloads.ops.settings import OpsSettings; "
        "from workloads.imagenet.settings import ImagenetSettings; "
        "OpsSettings(from_model='resnet18').check(); ImagenetSettings().check(); "
        "sys.exit(bool({'torch', 'torchvision'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
