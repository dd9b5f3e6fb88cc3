# @package _global_
# One volume a step, cut into as many shards as there are GPUs. Ideally, twice the nodes halve the step time.
defaults:
  - override /workload: scaffold

gpus: 4
epochs: 3
repeats: 3
precision: bf16
workload:
  problem_scale: 8
  max_steps: 20
  warmup_batches: 4

sweep:
  zip:
    nodes: [1, 2, 4, 8]
    shards: [[1, 2, 2], [2, 2, 2], [2, 2, 4], [2, 4, 4]]
