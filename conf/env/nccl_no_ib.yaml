name: nccl_no_ib
description: >-
  NCCL or RCCL does not use InfiniBand or RoCE verbs. If nothing gets slower, they were not in use.
vendors: [cuda, rocm]
preset:
  NCCL_IB_DISABLE: "1"
