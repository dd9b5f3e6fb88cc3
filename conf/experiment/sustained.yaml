# @package _global_
# The same step for a long time, on every GPU of a node, to show drift, heat and throttling.
defaults:
  - override /workload: imagenet

epochs: 60
workload:
  model: resnet50
  batch_size: 128
  channels_last: true
  autotune: true
  max_steps: 200

sweep:
  grid:
    precision: [fp32, bf16]
