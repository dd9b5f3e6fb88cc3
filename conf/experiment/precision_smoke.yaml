# @package _global_
# `precision` with one small model on the CPU.
defaults:
  - precision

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
    workload.model: [squeezenet1_1]
    workload.channels_last: [true]
    precision: [fp32, bf16]
