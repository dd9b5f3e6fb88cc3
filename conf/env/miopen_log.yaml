name: miopen_log
description: >-
  MIOpen prints an MIOpenDriver command for each call, for a bug report. The printing slows the steps.
vendors: [rocm]
preset:
  MIOPEN_ENABLE_LOGGING_CMD: "1"
