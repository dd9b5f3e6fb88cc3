# @package _global_
# What each precision gains, in both layouts. Then: sweepbench compare --by precision --baseline fp32
defaults:
  - override /workload: imagenet

gpus: 1
repeats: 3
workload:
  batch_size: 128
  autotune: true

sweep:
  grid:
    workload.model: [resnet50, vit_b_16]
    workload.channels_last: [false, true]
    precision: [fp32, tf32, bf16, fp16]
  exclude:
    - {workload.model: vit_b_16, workload.channels_last: true} # it has one convolution
