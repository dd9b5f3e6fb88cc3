# @package _global_
# Each layer of `scale8` alone, at the shapes of one of its two shards, on one GPU and without data.
defaults:
  - override /workload: ops

gpus: 1
precision: fp16
epochs: 1
workload:
  from_model: scaffold
  problem_scale: 8
  unet_bottleneck_dim: 2 # six poolings, as in the report era
  norm: batch
  model_shards: [1, 1, 2]

sweep:
  grid:
    workload.autotune: [false, true] # the quick points first; ScaFFold has it on
  zip: # ScaFFold's convolutions, then those of workload=scaffold
    workload.halo: [padded, faces]
    workload.channels_last: [false, true]
