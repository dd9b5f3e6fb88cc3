name: hardware_queues
description: >-
  Each process takes two hardware queues per GPU, so that queues do not outnumber the GPU's slots.
vendors: [rocm]
preset:
  GPU_MAX_HW_QUEUES: "2"
