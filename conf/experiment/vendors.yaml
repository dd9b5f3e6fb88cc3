# @package _global_
# ROCm beside CUDA, over models and precisions, on one GPU each. Then: sweepbench compare --by target
defaults:
  - override /workload: imagenet

gpus: 1
repeats: 3
workload:
  batch_size: 64
  autotune: true

sweep:
  grid:
    workload.model: [resnet50, mobilenet_v3_small, vgg16, vit_b_16]
    precision: [fp32, bf16, fp16]
    target: [cuda, rocm]
