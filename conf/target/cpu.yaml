name: cpu
vendor: cpu
