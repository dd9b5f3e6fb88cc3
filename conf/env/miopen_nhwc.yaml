name: miopen_nhwc
description: >-
  torch hands channels-last tensors to MIOpen as they are, instead of converting them around each convolution and
  batch norm.
vendors: [rocm]
preset:
  PYTORCH_MIOPEN_SUGGEST_NHWC: "1"
  PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM: "1"
