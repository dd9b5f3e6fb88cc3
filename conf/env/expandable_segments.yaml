name: expandable_segments
description: >-
  torch's GPU allocator grows its segments in place, which cuts the memory lost to fragmentation. Some ROCm builds
  ignore it, with a warning.
vendors: [cuda, rocm]
preset:
  PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True"
