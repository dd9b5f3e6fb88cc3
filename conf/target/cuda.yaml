name: cuda
vendor: cuda
