name: cudnn_heuristic_b
description: >-
  cuDNN ranks its kernels with its slower, more accurate heuristic.
vendors: [cuda]
preset:
  TORCH_CUDNN_USE_HEURISTIC_MODE_B: "1"
