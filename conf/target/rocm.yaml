name: rocm
vendor: rocm
