# @package _global_
# Not the benchmark: scale8's volumes, depth and shards, with few channels and steps, to check that all of it runs.
defaults:
  - scale8
  - _self_

epochs: 2
precision: fp32
workload:
  base_channels: 4
  max_steps: 2
  warmup_batches: 1
