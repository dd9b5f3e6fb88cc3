name: miopen_no_direct
description: >-
  MIOpen leaves out all direct convolutions, the naive ones among them, as ScaFFold's ROCm job scripts do.
vendors: [rocm]
preset:
  MIOPEN_DEBUG_CONV_DIRECT: "0"
