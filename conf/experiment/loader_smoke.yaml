# @package _global_
# `loader` on the CPU, with a model that is quicker than decoding, so that it waits for files.
defaults:
  - loader

gpus: 0
precision: fp32
repeats: 1
epochs: 2
env:
  vars:
    OMP_NUM_THREADS: "1" # threads that wait for each other crawl on a busy machine
workload:
  model: squeezenet1_1
  mode: inference
  batch_size: 16
  image_size: 32
  classes: 10
  generated_images: 64
  max_steps: 10
  warmup_batches: 2

sweep:
  grid:
    workload.workers: [0, 2]
