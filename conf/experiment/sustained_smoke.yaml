# @package _global_
# `sustained` for a few seconds on the CPU.
defaults:
  - sustained

notes:
  - A smoke test of a few seconds, in which nothing gets warm.
gpus: 0
epochs: 8
telemetry_seconds: 0.5
env:
  vars:
    OMP_NUM_THREADS: "1" # threads that wait for each other crawl on a busy machine
workload:
  model: squeezenet1_1
  batch_size: 4
  image_size: 32
  max_steps: 3
  warmup_batches: 2
