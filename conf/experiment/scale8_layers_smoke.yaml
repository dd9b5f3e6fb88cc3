# @package _global_
# `scale8_layers` for a small U-Net on the CPU.
defaults:
  - scale8_layers

notes:
  - A smoke test on a small U-Net.
gpus: 0
precision: fp32
env:
  vars:
    OMP_NUM_THREADS: "1" # threads that wait for each other crawl on a busy machine
workload:
  problem_scale: 4
  base_channels: 8

sweep:
  grid:
    workload.autotune: [false]
