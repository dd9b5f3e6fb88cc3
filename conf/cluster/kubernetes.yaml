kind: kubernetes
