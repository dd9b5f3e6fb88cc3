# @package _global_
# How many loader processes keep the model fed. Synthetic data gives the step that never waits.
# For your own images: sweepbench run experiment=loader workload.data=synthetic,/data/imagenet
defaults:
  - override /workload: imagenet

precision: bf16
repeats: 3
workload:
  model: resnet50
  batch_size: 128
  channels_last: true
  max_steps: 100

sweep:
  grid:
    workload.data: [synthetic, generated]
    workload.workers: [0, 2, 4, 8, 16]
  exclude: # synthetic data has no workers, so once is enough
    - {workload.data: synthetic, workload.workers: 2}
    - {workload.data: synthetic, workload.workers: 4}
    - {workload.data: synthetic, workload.workers: 8}
    - {workload.data: synthetic, workload.workers: 16}
