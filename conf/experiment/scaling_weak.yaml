# @package _global_
# More nodes add replicas, so a GPU's work per step stays the same. Ideally, so does the step time.
defaults:
  - override /workload: scaffold

gpus: 4
epochs: 3
repeats: 3
precision: bf16
workload:
  problem_scale: 8
  max_steps: 10
  warmup_batches: 4

sweep:
  grid:
    shards: [[1, 1, 2], [1, 2, 2]]
    nodes: [1, 2, 4, 8]
