# @package _global_
# Collectives over message sizes within a node and between two, then each link on its own.
defaults:
  - override /workload: collectives

sweep:
  grid:
    nodes: [1, 2]
    workload.pairwise: [false, true]
