# @package _global_
# The network experiment for two CPU cores.
defaults:
  - override /workload: collectives

gpus: 0
ranks_per_node: 2
epochs: 2
workload:
  min_bytes: 16
  max_bytes: 1048576
  factor: 256
  iterations: 5

sweep:
  grid:
    workload.pairwise: [false, true]
