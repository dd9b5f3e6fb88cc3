# @package _global_
# A narrow U-Net on small volumes, sized for two CPU cores.
defaults:
  - override /workload: scaffold

gpus: 0
epochs: 4
workload:
  problem_scale: 5
  base_channels: 16
  local_batch_size: 2
  n_instances_used_per_fractal: 30
  val_split: 20
  starting_learning_rate: 0.002
  warmup_batches: 2

sweep:
  grid:
    shards: [1, 2]
    precision: [fp32, bf16]
