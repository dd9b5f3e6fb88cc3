# @package _global_
# `vendors` with two small models on the CPU.
defaults:
  - vendors

notes:
  - A smoke test on the CPU. It compares no vendors.
gpus: 0
repeats: 1
epochs: 2
env:
  vars:
    OMP_NUM_THREADS: "1" # threads that wait for each other crawl on a busy machine
workload:
  batch_size: 4
  image_size: 32
  max_steps: 4
  warmup_batches: 2

sweep:
  grid:
    workload.model: [resnet18, mobilenet_v3_small]
    precision: [fp32]
    target: [cpu]
