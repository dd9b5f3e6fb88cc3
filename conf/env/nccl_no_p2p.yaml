name: nccl_no_p2p
description: >-
  NCCL or RCCL makes no direct transfers between GPUs. It shows what they gain, or whether they cause a hang.
vendors: [cuda, rocm]
preset:
  NCCL_P2P_DISABLE: "1"
