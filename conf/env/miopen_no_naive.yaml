name: miopen_no_naive
description: >-
  MIOpen leaves out its naive convolutions, which are very slow to try. A shape that has no other solver then fails.
vendors: [rocm]
preset:
  MIOPEN_DEBUG_CONV_DIRECT_NAIVE_CONV_FWD: "0"
  MIOPEN_DEBUG_CONV_DIRECT_NAIVE_CONV_BWD: "0"
  MIOPEN_DEBUG_CONV_DIRECT_NAIVE_CONV_WRW: "0"
