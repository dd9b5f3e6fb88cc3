name: rccl_fine_grain
description: >-
  Turns on the memory mode that RCCL needs for direct transfers between GPUs over PCIe.
vendors: [rocm]
preset:
  HSA_FORCE_FINE_GRAIN_PCIE: "1"
