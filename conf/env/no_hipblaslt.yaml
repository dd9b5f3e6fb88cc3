name: no_hipblaslt
description: >-
  torch uses hipBLAS for matrix products, on GPUs that hipBLASLt does not serve.
vendors: [rocm]
preset:
  TORCH_BLAS_PREFER_HIPBLASLT: "0"
