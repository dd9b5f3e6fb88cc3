name: distributed_debug
description: >-
  torch checks that all ranks enter the same collective with the same shapes. The check slows the steps.
vendors: []
preset:
  TORCH_DISTRIBUTED_DEBUG: "DETAIL"
