name: nccl_debug
description: >-
  NCCL or RCCL prints the transports and topology that it chose, and the cause of an error.
vendors: [cuda, rocm]
preset:
  NCCL_DEBUG: "INFO"
