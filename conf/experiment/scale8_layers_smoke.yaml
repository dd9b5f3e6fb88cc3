# @package _global_
# `scale8_layers` for a small U-Net on the CPU. These are not the shapes of scale 8.
defaults:
  - scale8_layers

gpus: 0
precision: fp32
workload:
  problem_scale: 4
  base_channels: 8

sweep:
  grid:
    workload.autotune: [false]
