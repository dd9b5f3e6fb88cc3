from contextlib import nullcontext

import pytest
import torch
from torch import nn

from workloads.scaffold.widening import WidenedConvolutions, lacks_convolutions


@pytest.mark.parametrize("kind", [nn.Conv3d, nn.ConvTranspose3d])
def test_a_widened_convolution_gives_what_torchs_own_does(kind):
    def results(context):
        torch.manual_seed(0)
        layer, volume = kind(3, 4, 3), torch.randn(2, 3, 5, 5, 5, requires_grad=True)
        with context:
            with torch.autocast("cpu", torch.bfloat16):
                output = layer(volume)
            output.float().square().sum().backward()
        return output, volume.grad, layer.weight.grad, layer.bias.grad

    for ours, torchs in zip(results(WidenedConvolutions()), results(nullcontext()), strict=True):
        assert ours.dtype == torchs.dtype
        assert (ours - torchs).abs().max() <= 0.03 * torchs.abs().max()


@pytest.mark.parametrize("is_supported", [True, False])
def test_only_a_cpu_without_the_instructions_widens(is_supported, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: is_supported)
    assert lacks_convolutions(torch.device("cpu"), "bf16", 8) != is_supported
    assert not lacks_convolutions(torch.device("cpu"), "fp32", 2)
    assert not lacks_convolutions(torch.device("cuda"), "bf16", 2)


def test_a_volume_two_voxels_deep_is_widened_whatever_the_cpu_has(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert [lacks_convolutions(torch.device("cpu"), "bf16", edge) for edge in (1, 2, 4)] == [True, True, False]
